#pragma once

#include <map>
#include <memory>
#include <span>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "plan/plan.h"
#include "request/service.h"
#include "scheduler/sequence.h"

namespace baleen {

// Decides what each step holds, and who has which pages. It has no device code and no threads.
//
// Requests go in order of priority, then of arrival. One is admitted when a seat and pages for all its known
// tokens are free. When a running request cannot grow, the last in order gives up its pages and waits to be
// recomputed; the first can always finish, because the pool holds a whole context.
//
// A step may be scheduled while the one before it is still running, and pages and seats are handed on as soon
// as they are released. That is safe because the device runs steps in order.
//
// With drafts, only the device knows how far such a step has come. The next is then scheduled as if it had
// accepted none, with pages enough for all.
//
// A hand-off *pins* its pages, which another thread reads or writes: an offer from when its last row is
// scheduled, and a claim from its admission. They are not preempted, and stay held until `settle` even if the
// request has ended. A claim joins the queue only once its KV is ready, so it holds nothing until then.
class Scheduler {
 public:
  // An update, and who is to hear of it.
  using News = std::vector<std::pair<std::shared_ptr<Sequence>, Update>>;

  explicit Scheduler(const Plan& plan);

  void add(std::shared_ptr<Sequence> sequence);
  // Ignores a request that has already finished.
  void cancel(RequestId id, News& news);
  void allow(RequestId id, TokenMask mask);
  void flush_prefix_cache() { pool_.forget_prefixes(); }

  bool idle() const { return by_id_.empty(); }
  // Whether an empty step may be waiting for another server, or for a mask.
  bool awaits_others() const;
  GroupStats stats() const;

  // At most one earlier step may be uncommitted. The step is empty if nothing can run until that one is
  // committed.
  Step schedule();
  // `results` has, for each Work in turn, its scored rows and then its draws, whose tokens are as
  // SampleOutcome has them. An offer's prompt scores stay in its sequence.
  void commit(const Step& step, std::span<ScoredToken> results, News& news);

  // What an offer gives, or a claim fills.
  PoolPages prompt_pages(const Sequence& sequence) const {
    return pool_.pages_of(sequence.pages, sequence.prompt_length());
  }
  // A claim's KV is ready to be fetched.
  void receive(RequestId id, Handover handover);
  // The claims that have been given pages since the last call. A step that was scheduled before them may
  // still write to those pages.
  std::vector<std::shared_ptr<Sequence>> take_admitted_claims() {
    return std::exchange(admitted_claims_, {});
  }
  // A hand-off is over, at whatever stage, and no other thread will touch its pages again.
  void settle(RequestId id, const std::optional<std::string>& failure, News& news);

 private:
  using Queue = std::map<std::pair<int64_t, RequestId>, std::shared_ptr<Sequence>>;
  struct Budget {
    int rows;
    int generated_rows;
  };

  static Queue::key_type place_of(const Sequence& sequence) {
    return {sequence.request.priority, sequence.id};
  }
  bool make_room(Sequence& sequence);
  bool admit_next();
  Work take_rows(const std::shared_ptr<Sequence>& sequence, Budget& budget, int kept_for_others);
  void commit(const Work& work, std::span<ScoredToken> results, News& news);
  void take_draws(const Work& work, std::span<ScoredToken> draws, Update& update);
  void pin(Queue& from, const std::shared_ptr<Sequence>& sequence);
  void start_from_kv(const std::shared_ptr<Sequence>& sequence, News& news);
  void free_seat(Sequence& sequence);
  void vacate(Sequence& sequence);
  void end(const std::shared_ptr<Sequence>& sequence, Update update, News& news);

  StepPlan plan_;
  PagePool pool_;
  std::vector<SeatId> free_seats_;
  Queue waiting_;
  Queue running_;
  std::unordered_map<RequestId, std::shared_ptr<Sequence>> by_id_;
  std::unordered_map<RequestId, std::shared_ptr<Sequence>> pinned_;
  std::unordered_set<RequestId> awaited_;  // claims whose KV has not come
  std::vector<std::shared_ptr<Sequence>> admitted_claims_;
  GroupStats totals_;
};

}  // namespace baleen
