#pragma once

#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <thread>

#include "engine/experts/depot.h"
#include "engine/experts/policy.h"
#include "engine/switchboard.h"

namespace baleen {

// Adds up the tidings of a node's ranks, on a thread of its own. Node 0's hears the other nodes' sums, keeps
// the record, plans rebalances and takes the ranks through them:
//
//   publish a chunk -> all ranks have staged it -> kSwitch, in one round -> all have switched -> the next
//
// A directive goes to the first leader, whose header carries it to every rank.
class Steward final : public ExpertService {
 public:
  Steward(const Plan& plan, Switchboard& switchboard, Network* network, const FailureHandler& failed);
  ~Steward() override;

  ExpertStats stats() const override;
  Placement placement() const override;
  void start_recording() override { direct_recorder(Directive::kStart); }
  void stop_recording() override { direct_recorder(Directive::kStop); }
  ExpertRecord dump_record() override { return direct_recorder(Directive::kDump); }
  void move(Placement target) override;

  // For the ranks.
  void tell(Tidings tidings);
  Depot& depot() { return depot_; }

  // Ends every wait for the ranks, now and for good.
  void close();

 private:
  using Lock = std::unique_lock<std::mutex>;

  ExpertRecord direct_recorder(Directive directive);
  void require_open() const;
  ExpertRecord empty_record() const;
  void hear(int from, ByteReader& message);
  void run();
  void add_up(Tidings tidings);
  void take_sample(const Tidings& sample, Lock& lock);
  void take_answer(Tidings answer);
  void consider_rebalancing(Lock& lock);
  void begin_move(const Placement& target);
  void end_chunk();
  void publish_chunk();

  const ExpertPlan plan_;
  const Layout layout_;
  const int picks_;
  Switchboard& switchboard_;
  FailureHandler failed_;

  // The thread's own.
  std::map<std::pair<Tidings::Kind, uint64_t>, Tidings> partial_sums_;
  std::optional<LoadWindow> window_;
  LoadWindow latest_load_;  // by block
  int64_t steps_since_planning_ = 0;

  std::mutex directing_;  // one call to the recorder at a time
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Tidings> inbox_;
  bool closed_ = false;
  Placement placement_;
  ExpertStats stats_;
  ExpertRecord record_;
  Directive directive_ = Directive::kNone;  // that is waited for
  std::optional<ExpertRecord> answer_;
  std::deque<Chunk> chunks_;  // the first is under way
  uint64_t published_ = 0;

  Depot depot_;
  Channel channel_;
  std::thread thread_;
};

}  // namespace baleen
