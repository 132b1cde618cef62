#include "bench/decoding.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>

#include "bench/timing.h"

namespace baleen {

int longest_answer(const Plan& plan, int batch, int prompt_tokens) {
  const int64_t tokens = int64_t{plan.page_count / batch} * plan.steps.page_size;
  return static_cast<int>(std::min<int64_t>(tokens, plan.max_model_len)) - prompt_tokens;
}

struct Decoding::State {
  void hear(size_t request, Update&& update) {
    const std::scoped_lock lock(mutex);
    Update& answer = answers[request];
    if (answer.tokens.empty() && !update.tokens.empty()) ++started;
    if (request == 0) ticks.insert(ticks.end(), update.tokens.size(), update.time);
    std::ranges::move(update.tokens, std::back_inserter(answer.tokens));
    answer.group = update.group;
    if (update.finish) ++finished;
    if (request == 0 || update.finish) changed.notify_all();
  }

  std::mutex mutex;
  std::condition_variable changed;
  size_t started = 0;
  size_t finished = 0;
  bool ended = false;
  std::vector<Update::Clock::time_point> ticks;  // one for each step
  std::vector<Update> answers;
};

Decoding::Decoding(Engine& engine, std::vector<Request> requests)
    : engine_(engine), state_(std::make_shared<State>()) {
  state_->answers.resize(requests.size());
  std::vector<Submission> submissions;
  for (Request& request : requests)
    submissions.push_back({std::move(request), std::bind_front(&State::hear, state_, submissions.size())});
  ids_ = engine.submit(std::move(submissions));
  await([&] { return state_->started == ids_.size(); });
}

size_t Decoding::await_steps(size_t more) {
  const size_t goal = await([] { return true; }) + more;
  return await([&] { return state_->ticks.size() >= goal; });
}

std::vector<double> Decoding::step_seconds(size_t first, size_t last) const {
  const std::scoped_lock lock(state_->mutex);
  std::vector<double> seconds;
  for (size_t step = first; step < last; ++step)
    seconds.push_back(seconds_between(state_->ticks[step - 1], state_->ticks[step]));
  return seconds;
}

std::vector<Update> Decoding::end() {
  state_->ended = true;
  for (const RequestId id : ids_) engine_.cancel(id);
  await([&] { return state_->finished == ids_.size(); });
  return std::move(state_->answers);
}

// The engine's watchdog is the deadline.
size_t Decoding::await(const std::function<bool()>& done) {
  const auto too_soon = [&] { return state_->finished > 0 && !state_->ended; };
  for (;;) {
    if (const auto failure = engine_.stats().failure) fail("the engine failed: {}", *failure);
    std::unique_lock lock(state_->mutex);
    if (!state_->changed.wait_for(lock, std::chrono::milliseconds(100), [&] { return done() || too_soon(); }))
      continue;
    if (!too_soon()) return state_->ticks.size();
    lock.unlock();
    fail("{}", engine_.stats().failure.value_or(
                   "the batch ran out of room; give a larger KV pool or --max-model-len"));
  }
}

}  // namespace baleen
