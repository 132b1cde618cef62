#include <csignal>
#include <tuple>

#include "cli/commands.h"

namespace baleen {
namespace {

// It names no model and no key, so it needs no quoting and gives nothing away.
std::string request_to_try(const Server& server, const ServedModel& model, bool needs_key) {
  const bool chats = model.prompt_encoder != nullptr && !model.prompt_encoder->chat_template().empty();
  const std::string_view input = chats ? R"("messages": [{"role": "user", "content": "What do whales eat?"}])"
                                 : model.tokenizer != nullptr ? R"("prompt": "Whales eat")"
                                                              : R"("prompt": [1, 2, 3])";
  return fmt::format(
      R"(curl {}/v1/{}completions -H 'Content-Type: application/json'{} -d '{{{}, "max_tokens": 64, "temperature": 0}}')",
      server.url(), chats ? "chat/" : "", needs_key ? R"( -H "Authorization: Bearer $BALEEN_API_KEY")" : "",
      input);
}

}  // namespace

void run_serve(Settings settings, const Log& log) {
  std::signal(SIGPIPE, SIG_IGN);  // the log's reader may leave
  Server server(settings.server, log);
  PreparedModel prepared = prepare_model(settings.model, settings.text, log);
  std::unique_ptr<Engine> engine = load_engine(prepared, log);
  ServedModel model = served_model(prepared, *engine);
  if (!settings.served_names.empty()) model.names = std::move(settings.served_names);
  log.info("A request to try: {}", request_to_try(server, model, !settings.server.api_keys.empty()));
  try {
    server.run(model);
  } catch (const Error&) {
    // The engine's thread may be stuck for good, and waiting for it would keep the process from exiting.
    std::ignore = engine.release();
    std::ignore = prepared.backend.release();
    throw;
  }
}

}  // namespace baleen
