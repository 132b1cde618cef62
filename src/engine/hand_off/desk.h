#pragma once

#include <unordered_map>

#include "engine/hand_off/wharf.h"
#include "scheduler/scheduler.h"

namespace baleen {

// Follows one group's hand-offs, between its scheduler and its node's wharf, on its leader's thread. It
// settles each with the scheduler once, when no other thread can touch its pages any more.
class Desk {
 public:
  // The wharf is null on a server that neither gives nor takes.
  Desk(Wharf* wharf, const StepPlan& plan, std::string numerics, int group, Scheduler& scheduler,
       Scheduler::News& news);

  // The scheduler counts the rest.
  void add_totals(HandOffStats& stats) const;

  // Each ignores the requests that have no hand-off.
  void open(const std::shared_ptr<Sequence>& sequence);
  void call_off(RequestId id);
  // Once the step is committed. `states` has those of its kept rows.
  void offer(const Step& step, std::span<const std::byte> states);
  // For the claims that have been admitted. No step that was scheduled before them may be running.
  void start_fetching();

  void hear(HandOffEvent& event);

 private:
  struct Entry {
    std::shared_ptr<Sequence> sequence;
    transfer::Source source;
    int fetching = 0;  // nodes
    std::optional<std::string> failure;
  };

  Handover read_papers(const Request& request, std::span<const std::byte> bytes) const;
  void fail_claim(RequestId id, const std::string& why);
  void end_claim(RequestId id);

  Wharf* wharf_;
  const size_t state_bytes_;
  const std::string numerics_;
  const int group_;
  Scheduler& scheduler_;
  Scheduler::News& news_;
  std::unordered_map<RequestId, Entry> entries_;
  HandOffStats totals_;
};

}  // namespace baleen
