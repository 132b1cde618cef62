#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "engine/channel.h"
#include "plan/plan.h"

namespace baleen {

// Decides how a node's engine ends: in good order once every rank of every node has left, or with one cause.
//
// It bounds all of a rank's waits at once, by giving each turn of its loop a deadline. The first definite
// cause stands: an exception, a failed check, a lost node. A time-out is only a symptom, because the rank
// that is late may itself be waiting. So all ranks are interrupted, and those that do not then leave are
// named.
class Watch {
 public:
  // Both run on the watch's own thread.
  struct Hooks {
    std::function<void()> interrupt;  // must end every wait of the node's ranks
    FailureHandler failed;
  };

  Watch(const StepPlan& plan, Network* network);
  ~Watch();

  void start(Hooks hooks);
  // Returns when the end is decided and the hooks have run.
  void join();

  // A rank's time runs from each turn's beginning until the next, or until it rests. Step 0 is start-up,
  // which is given longer.
  void begin_turn(int rank, uint64_t step);
  void rest(int rank);
  // What a rank has caught.
  void report(int rank, const std::exception& error);
  // The rank's thread is ending, and its stream is idle.
  void leave(int rank);
  void fail(const std::string& cause);
  // The node is going away, which is a failure unless its ranks have been told to stop.
  void abandon();

  // As Engine::wait.
  bool wait(std::chrono::duration<double> limit);
  // Calls the roll unless all nodes have finished in this time. A lone rank without a watchdog has no limit.
  void expect_end(std::chrono::duration<double> limit);
  // After a failure: gives this node's ranks the time of a roll call, and returns whether they have all left.
  bool await_ranks();

 private:
  using Clock = std::chrono::steady_clock;
  using Lock = std::unique_lock<std::mutex>;
  static constexpr Clock::time_point kNever = Clock::time_point::max();

  enum class Notice : uint8_t { kDone, kRollCall, kRoll, kCause };

  struct Turn {
    Clock::time_point deadline = kNever;
    uint64_t step = 0;
    bool left = false;
  };
  struct Peer {
    bool done = false;
    std::optional<std::vector<int>> silent;  // its answer to a roll call
  };

  void run();
  bool await_alarm(Lock& lock);
  void miss_deadline(int rank, uint64_t step);
  void call_roll(Lock& lock);
  std::string verdict() const;
  std::string name(const std::vector<int>& ranks) const;
  std::vector<int> ranks_present() const;
  void hear(int from, ByteReader& message);
  void lose(int node, const std::string& why);
  void tell_others(Notice notice, const std::string& text = {}, const std::vector<int>& ranks = {}) const;

  const Layout layout_;
  const std::optional<double> limit_seconds_;
  Network* const network_;
  const Range ranks_;
  Hooks hooks_;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Turn> turns_;
  std::vector<Peer> nodes_;
  Clock::time_point next_look_ = kNever;
  Clock::time_point end_deadline_ = kNever;
  double end_seconds_ = 0;
  std::string allowance_;  // how long a silent rank has had, in words
  // If every rank answers the roll call, the last of these three that there is becomes the cause.
  std::optional<std::string> symptom_;     // what started it
  std::optional<std::string> unmet_wait_;  // whom a device was waiting for
  std::optional<std::string> late_error_;  // what a rank threw meanwhile
  std::optional<std::string> cause_;
  bool ended_ = false;

  std::thread thread_;
  Channel channel_;
};

}  // namespace baleen
