#pragma once

#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "engine/switchboard.h"

namespace baleen {

// Stands between an engine's callers and its groups. Node 0's keeps every request's listener, so it can end
// them all whatever has become of the ranks. On other nodes it passes reports on. Any thread may call it.
class FrontEnd {
 public:
  FrontEnd(const StepPlan& plan, Switchboard& switchboard, Network* network, FailureHandler failed);

  // As Service describes, for requests that are valid. Each goes to the group with the fewest unfinished
  // ones, and to the first of equals, so that a quiet server keeps meeting one prefix cache.
  std::vector<RequestId> submit(std::vector<Submission> submissions);
  void cancel(RequestId id);
  void allow(RequestId id, TokenMask mask);
  void flush_prefix_cache();
  ServiceStats stats() const;

  // As Engine describes.
  void ask_to_stop();
  void restrict_steps(StepFreedom freedom);
  void observe_routing(std::function<void(const RoutingReport&)> observer);
  void observe_layers(std::function<void(std::span<const RowDigest>)> observer);

  // From the ranks.
  void report(Report report);
  void report_routing(const RoutingReport& report);
  void report_layers(std::span<const RowDigest> digests);

  // Ends every request, in an error or else as cancelled, and ignores the ranks from now on.
  void close(const std::optional<std::string>& failure);

 private:
  enum class Kind : uint8_t { kReport, kAskToStop };

  struct Group {
    GroupStats stats;
    int64_t sent = 0;
    int64_t arrived = 0;
    int unfinished = 0;
  };
  struct Caller {
    std::shared_ptr<const Listener> listener;
    int group = 0;
  };

  void hear(int from, ByteReader& message);
  std::vector<std::shared_ptr<const Listener>> take_in(const Report& report);
  ServiceStats add_up() const;
  void change_controls(const std::function<void(StepControls&)>& change);

  const int max_waiting_;
  Switchboard& switchboard_;

  // Held around listeners and observers, which may call back; so each is locked before those below it.
  std::mutex listeners_mutex_;
  std::mutex observers_mutex_;
  std::function<void(const RoutingReport&)> routing_observer_;
  std::function<void(std::span<const RowDigest>)> layer_observer_;

  // Mail is sent under this, so that leaders get it in the order of the calls.
  mutable std::mutex mutex_;
  std::vector<Group> groups_;
  std::unordered_map<RequestId, Caller> callers_;
  uint64_t next_id_ = 1;
  StepControls controls_;
  std::map<StepKind, int64_t> step_kinds_;
  std::optional<std::string> failure_;
  bool stop_asked_ = false;
  bool closed_ = false;

  Channel channel_;
};

}  // namespace baleen
