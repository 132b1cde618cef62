#include "cli/chat/conversation.h"
#include "cli/commands.h"

namespace baleen {
namespace {

void chat_with(const std::unique_ptr<Responder>& responder, const ChatOptions& options) {
  StandardTerminal terminal;
  converse(*responder, terminal, options.system);
}

}  // namespace

void run_chat(Settings settings, const Log& /*log*/) {
  if (!settings.chat.url.empty()) {
    if (!settings.load_flags.empty()) {
      throw UsageError(fmt::format("{} is for loading a model, and with --url the server has done that",
                                   settings.load_flags[0]));
    }
    const std::string key = settings.server.api_keys.empty() ? "" : settings.server.api_keys[0];
    return chat_with(make_remote_responder(settings.chat, settings.model.model, key), settings.chat);
  }
  if (settings.model.engine.layout.nodes > 1) {
    misuse(
        "chat runs on one node, so --nnodes and --data-parallel-size-local cannot ask for more; use serve, "
        "and chat --url");
  }
  // One request runs at a time, and workspace and graphs need be no larger.
  if (!settings.model.engine.max_num_seqs) settings.model.engine.max_num_seqs = 1;
  settings.chat.seed = settings.model.seed;
  // A log writes in the background. This one is closed, and so written out, before the first prompt.
  std::optional<Log> log(settings.log);
  PreparedModel prepared = prepare_model(settings.model, settings.text, *log);
  require(!prepared.prompt_encoder->source().empty(),
          "{} has no chat template; give one with --chat-template", prepared.name);
  with_engine(prepared, *log, [&](Engine& engine) {
    log.reset();
    chat_with(make_local_responder(served_model(prepared, engine), settings.chat), settings.chat);
  });
}

}  // namespace baleen
