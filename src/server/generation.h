#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "server/call.h"
#include "server/job.h"
#include "server/metrics.h"
#include "server/workers.h"

namespace baleen {

class Generation;

// The jobs that are under way: each from its submission to the engine until its answer is made. Safe to use
// from any thread.
class Generations {
 public:
  // `post_to_network` runs short tasks on the thread that writes to clients.
  Generations(const ServedModel& model, Metrics& metrics, std::function<void(Task)> post_to_network);
  // The network's thread must have stopped. Cancels what is left; the engine's later updates go nowhere.
  ~Generations();

  // Whatever happens, the call is answered and logged.
  void start(Job job, Call call);
  // Ends the choices that go by this id, or all, with the reason "abort". Their clients get what there is so
  // far.
  void abort(const std::optional<std::string>& id);
  // Ends every job with this error, and every later one too.
  void fail_all(const ApiError& error);

 private:
  friend class Generation;

  std::vector<std::shared_ptr<Generation>> snapshot();
  void remove(const std::shared_ptr<Generation>& generation);

  const ServedModel& model_;
  Metrics& metrics_;
  std::function<void(Task)> post_to_network_;
  std::mutex mutex_;
  std::unordered_set<std::shared_ptr<Generation>> live_;
  std::optional<ApiError> failure_;
  Workers formatters_{2};  // for answers that may take long to word
};

}  // namespace baleen
