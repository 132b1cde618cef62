#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <random>

#include "cli/chat/responder.h"
#include "text/detokenizer.h"

namespace baleen {
namespace {

// Carries updates from the engine's thread.
class Mailbox {
 public:
  void put(Update update) {
    const std::scoped_lock lock(mutex_);
    updates_.push_back(std::move(update));
    filled_.notify_one();
  }

  std::vector<Update> take(std::chrono::milliseconds patience) {
    std::unique_lock lock(mutex_);
    filled_.wait_for(lock, patience, [&] { return !updates_.empty(); });
    return std::exchange(updates_, {});
  }

 private:
  std::mutex mutex_;
  std::condition_variable filled_;
  std::vector<Update> updates_;
};

class LocalResponder final : public Responder {
 public:
  LocalResponder(const ServedModel& model, const ChatOptions& options)
      : model_(model), options_(options), seeds_(options.seed.value_or(std::random_device{}())) {}

  std::string name() const override { return model_.names.front(); }

  End answer(const nlohmann::ordered_json& messages, const Listener& listener) override {
    const auto mailbox = std::make_shared<Mailbox>();
    const RequestId id = model_.service
                             .submit({{request_for(messages),
                                       [mailbox](Update&& update) { mailbox->put(std::move(update)); }}})
                             .front();
    Detokenizer detokenizer(*model_.tokenizer, true);
    while (!listener.interrupted()) {
      for (Update& update : mailbox->take(std::chrono::milliseconds(50))) {
        if (update.finish == Finish::kStop && !update.tokens.empty()) update.tokens.pop_back();
        for (const ScoredToken& token : update.tokens) listener.text(detokenizer.push(token.token));
        if (!update.finish) continue;
        require(update.finish != Finish::kError, "{}", update.error);
        listener.text(detokenizer.finish());
        return update.finish == Finish::kLength ? End::kTooLong : End::kComplete;
      }
    }
    model_.service.cancel(id);
    return End::kInterrupted;
  }

 private:
  Request request_for(const nlohmann::ordered_json& messages) {
    Request request{.prompt = model_.prompt_encoder->encode({.messages = messages}),
                    .sampling = model_.sampling,
                    .stop_tokens = model_.end_tokens};
    const int context = model_.service.info().max_model_len;
    const int room = context - static_cast<int>(request.prompt.size());
    require(room > 0, "the conversation has {} tokens and the context holds {}; /reset starts a new one",
            request.prompt.size(), context);
    request.max_tokens = std::min(room, options_.max_tokens.value_or(model_.max_tokens.value_or(room)));
    request.sampling.temperature = options_.temperature.value_or(request.sampling.temperature);
    request.sampling.seed = seeds_();
    return request;
  }

  ServedModel model_;
  ChatOptions options_;
  std::mt19937_64 seeds_;
};

}  // namespace

std::unique_ptr<Responder> make_local_responder(const ServedModel& model, const ChatOptions& options) {
  return std::make_unique<LocalResponder>(model, options);
}

}  // namespace baleen
