#include <atomic>
#include <csignal>
#include <utility>

#include "cli/commands.h"
#include "server/expert_dump.h"

namespace baleen {
namespace {

// It names no model and no key, so it needs no quoting and gives nothing away.
std::string request_to_try(const Server& server, const ServedModel& model, bool needs_key) {
  const bool chats = model.prompt_encoder != nullptr && !model.prompt_encoder->source().empty();
  const std::string_view input = chats ? R"("messages": [{"role": "user", "content": "What do whales eat?"}])"
                                 : model.tokenizer != nullptr ? R"("prompt": "Whales eat")"
                                                              : R"("prompt": [1, 2, 3])";
  return fmt::format(
      R"(curl {}/v1/{}completions -H 'Content-Type: application/json'{} -d '{{{}, "max_tokens": 64, "temperature": 0}}')",
      server.url(), chats ? "chat/" : "", needs_key ? R"( -H "Authorization: Bearer $BALEEN_API_KEY")" : "",
      input);
}

ServedMemory served_memory(const Plan& plan) {
  return {{{"weights", plan.weights_bytes()},
           {"KV cache", plan.cache_bytes()},
           {"workspace", plan.workspace_bytes()},
           {"exchange", plan.exchange_bytes()},
           {"expert counts and staging", plan.upkeep_bytes()},
           {"graphs", plan.footprint.graph_bytes},
           {"driver", plan.driver_bytes}},
          plan.budget_bytes,
          plan.memory.total_bytes};
}

void log_hand_off(const Settings& settings, const ServiceInfo& info, const Log& log) {
  const HandOffOptions& options = settings.model.engine.hand_off;
  if (info.takes_offers) {
    log.info("Prefill: decode servers take KV at bootstrap port {}, within a lease of {} s",
             info.hand_off_port, options.lease_seconds);
    if (const HandOffSite& site = settings.model.hand_off;
        site.or_any_port && site.port != info.hand_off_port)
      log.warn("Port {} is in use, so a router that assumes it must be told of {}", site.port,
               info.hand_off_port);
  }
  if (info.takes_claims) {
    log.info("Decode: requests may name prefill servers at {}; if a hand-off fails, {}",
             settings.hand_off.peers.text(),
             options.recompute ? "the prompt is computed here" : "so does its request");
  }
}

// A signal handler can reach nothing but a static.
std::atomic<int> stop_signals = 0;

// Node 0 decides when the ranks stop, since its requests need all of them.
void follow(Engine& engine, const Log& log) {
  for (const int number : {SIGTERM, SIGINT}) std::signal(number, [](int) { ++stop_signals; });
  log.info("Ready. Node 0 takes the requests, and this node serves no HTTP");
  for (bool asked = false; !engine.wait(std::chrono::milliseconds(100));) {
    require(stop_signals < 2, "a second signal came before node 0 had stopped");
    if (stop_signals == 0 || std::exchange(asked, true)) continue;
    log.info("Asking node 0 to drain and stop; a second signal stops at once, which fails the other nodes");
    engine.ask_to_stop();
  }
  log.info("Stopped by node 0");
}

}  // namespace

void run_serve(Settings settings, const Log& log) { serve_on(open_backends, std::move(settings), log); }

void serve_on(const BackendOpener& open, Settings settings, const Log& log) {
  std::signal(SIGPIPE, SIG_IGN);  // the log's reader may leave
  if (settings.exit_with_stdin) stop_at_end_of_stdin();
  const auto server =
      settings.model.node.index == 0 ? std::make_shared<Server>(settings.server, log) : nullptr;
  if (!server) settings.text.enabled = false;
  if (server && settings.model.engine.experts.recorder) check_dump_folder(settings.dump_folder);
  PreparedModel prepared = prepare_model(settings.model, settings.text, log, open);
  // A rank that is stuck may outlive the server.
  prepared.on_loading = [weak = std::weak_ptr(server)](size_t loaded_bytes, size_t total_bytes) {
    if (const auto own = weak.lock()) own->report_loading(loaded_bytes, total_bytes);
  };
  with_engine(
      prepared, log,
      [&](Engine& engine) {
        if (!server) return follow(engine, log);
        ServedModel model = served_model(prepared, engine);
        if (!settings.served_names.empty()) model.names = std::move(settings.served_names);
        model.experts.dump_folder = std::filesystem::absolute(settings.dump_folder);
        model.fingerprint = fmt::format("model-{}/text-{}", fingerprint(prepared.terms),
                                        fingerprint(text_terms(prepared, settings.text)));
        model.memory = served_memory(engine.plan());
        model.hand_off = settings.hand_off;
        if (engine.info().takes_offers)
          model.hand_off.outward_addresses = outward_addresses(settings.server.host);
        log_hand_off(settings, engine.info(), log);
        log.info("Dashboard: {}/", server->url());
        log.info("A request to try: {}", request_to_try(*server, model, !settings.server.api_keys.empty()));
        server->run(model);
      },
      settings.server.drain_time);
}

}  // namespace baleen
