#include <nlohmann/json.hpp>

#include "cli/chat/responder.h"
#include "client/client.h"

namespace baleen {
namespace {

using client::Json;
using client::text_at;

class RemoteResponder final : public Responder {
 public:
  RemoteResponder(const ChatOptions& options, const std::string& model, const std::string& api_key)
      : options_(options), client_({options.url, model, api_key, 0}) {}

  std::string name() const override { return fmt::format("{} at {}/v1", client_.model(), client_.url()); }

  End answer(const Json& messages, const Listener& listener) override {
    Json body = {{"model", client_.model()}, {"messages", messages}, {"stream", true}};
    if (options_.max_tokens) body["max_tokens"] = *options_.max_tokens;
    if (options_.temperature) body["temperature"] = *options_.temperature;

    std::string finish_reason;
    bool reasoning = false;
    // Shown as a model that is loaded here would write it.
    const auto show = [&](const Json& event, client::Clock::time_point /*arrived*/) {
      const std::string thought = text_at(event, "/choices/0/delta/reasoning_content");
      const std::string content = text_at(event, "/choices/0/delta/content");
      reasoning |= !thought.empty();
      const bool ends = !content.empty() && std::exchange(reasoning, false);
      listener.text(fmt::format("{}{}{}", thought, ends ? "</think>" : "", content));
      if (finish_reason.empty()) finish_reason = text_at(event, "/choices/0/finish_reason");
    };
    std::optional<std::string> error;
    client_.run({.make = [&](int) { return client::Call{"/v1/chat/completions", body.dump(), show}; },
                 .take = [&](int, client::Reply& reply) { error = reply.error; },
                 .stop = listener.interrupted});
    if (!error) return End::kInterrupted;
    require(error->empty(), "{}", *error);
    require(!finish_reason.empty() && finish_reason != "abort", "the server broke off its answer");
    return finish_reason == "length" ? End::kTooLong : End::kComplete;
  }

 private:
  ChatOptions options_;
  client::Client client_;
};

}  // namespace

std::unique_ptr<Responder> make_remote_responder(const ChatOptions& options, const std::string& model,
                                                 const std::string& api_key) {
  return std::make_unique<RemoteResponder>(options, model, api_key);
}

}  // namespace baleen
