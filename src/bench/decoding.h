#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "engine/engine.h"

namespace baleen {

// For steps that were launched before a change to drain.
inline constexpr int kSettlingSteps = 3;

// The longest answers that leave a group's whole batch room in the pool.
int longest_answer(const Plan& plan, int batch, int prompt_tokens);

// A batch that decodes until it is ended. Steps are counted by the first request's tokens. Every wait throws
// Error if the engine fails, or if a request reaches its `max_tokens`.
class Decoding {
 public:
  // Returns once every request has a token.
  Decoding(Engine& engine, std::vector<Request> requests);

  // Returns the number of steps so far.
  size_t await_steps(size_t more);
  // How long each took, of the steps that brought that number from `first` to `last`.
  std::vector<double> step_seconds(size_t first, size_t last) const;
  // Returns each request's tokens.
  std::vector<Update> end();

 private:
  struct State;

  size_t await(const std::function<bool()>& done);

  Engine& engine_;
  std::shared_ptr<State> state_;
  std::vector<RequestId> ids_;
};

}  // namespace baleen
