#include "cli/flags.h"

namespace baleen {

std::vector<std::string_view> Flag::spellings() const {
  std::vector<std::string_view> all;
  for (size_t begin = 0; begin < names.size(); begin += all.back().size() + 1) {
    all.push_back(names.substr(begin, names.find(' ', begin) - begin));
  }
  return all;
}

void note_no_effect(const Argument& argument, Settings& settings, std::string_view why) {
  settings.notes.push_back(fmt::format("{} has no effect here: {}", argument.name, why));
}

void pass_over(std::initializer_list<std::optional<Argument>> flags, Settings& settings,
               std::string_view why) {
  for (const std::optional<Argument>& flag : flags) {
    if (flag) note_no_effect(*flag, settings, why);
  }
}

std::string checked_secret(std::string_view origin, std::string secret) {
  constexpr size_t kFewestBytes = 16;
  constexpr const char* kSpace = " \t\r\n";
  secret.erase(secret.find_last_not_of(kSpace) + 1).erase(0, secret.find_first_not_of(kSpace));
  if (secret.size() < kFewestBytes)
    misuse("{} needs a secret of at least {} characters; `openssl rand -hex 32` makes one", origin,
           kFewestBytes);
  return secret;
}

Flag no_effect(std::string_view names, std::string_view value, std::string_view why) {
  return {names, value, why, [why](const Argument& a, Settings& s) { note_no_effect(a, s, why); },
          Flag::Status::kNoEffect};
}

Flag refused(std::string_view names, std::string_view value, std::string_view why,
             std::string_view harmless) {
  const auto apply = [=](const Argument& a, Settings& /*settings*/) {
    if (value.empty() ? a.on() : !a.is({harmless})) a.refuse(why);
  };
  return {names, value, why, apply, Flag::Status::kRefused};
}

FlagGroup general_flags() {
  return {"General",
          {
              // The parser itself reads the file.
              {"--config", "FILE", "Read flags from a YAML mapping; the command line overrides it",
               [](auto&, auto&) {}},
              {"--log-level", "LEVEL", "debug, info (default), warning or error",
               [](auto& a, auto& s) { s.log.level = parse_log_level(a.text()); }},
              {"--log-format", "FORMAT", "text (default), or json for one object a line",
               [](auto& a, auto& s) { s.log.json = a.choice({"text", "json"}) == 1; }},
          }};
}

FlagGroup listening_flags() {
  return {
      "HTTP",
      {
          {"--host", "ADDRESS", "Listen here (default 127.0.0.1; 0.0.0.0 for every interface)",
           [](auto& a, auto& s) { s.server.host = a.text(); }},
          {"--port", "N", "Default 8000; 0 takes any free port",
           [](auto& a, auto& s) { s.server.port = a.integer(0, 65535); }},
          {"--api-key", "KEY...", "Require one of these bearer keys (also BALEEN_API_KEY or VLLM_API_KEY)",
           [](auto& a, auto& s) { s.server.api_keys = a.texts(); }},
          {"--admin-api-key", "KEY",
           "The key for routes that change the server (also BALEEN_ADMIN_API_KEY); without one, loopback "
           "clients may use them",
           [](auto& a, auto& s) { s.server.admin_api_key = a.text(); }},
          {"--max-request-bytes", "SIZE", "The largest request body (default 32MiB)",
           [](auto& a, auto& s) {
             s.server.limits.body_bytes = a.size(1, s.server.limits.all_bodies_bytes);
           }},
          {"--shutdown-timeout", "SECONDS", "How long requests may take to finish after SIGTERM (default 30)",
           [](auto& a, auto& s) { s.server.drain_time = a.seconds(0, 86400); }},
          {"--ssl-certfile", "FILE", "Speak HTTPS, with this PEM certificate and its chain",
           [](auto& a, auto& s) { s.server.certificate.chain_file = a.text(); }},
          {"--ssl-keyfile", "FILE", "Its private key, if that is not in the same file",
           [](auto& a, auto& s) { s.server.certificate.key_file = a.text(); }},
          {"--exit-with-stdin", "",
           "Take the end of standard input for SIGTERM, and so never outlive a launcher",
           [](auto& a, auto& s) { s.exit_with_stdin = a.on(); }},
      }};
}

FlagGroup server_flags() {
  constexpr std::string_view kAlwaysOn = "this is always on";
  constexpr std::string_view kOneLog = "there is one log, which --log-level controls";
  return {"Server",
          {
              {"--served-model-name", "NAME...", "What clients call the model (default: MODEL as given)",
               [](auto& a, auto& s) { s.served_names = a.texts(); }},
              {"--max-waiting-requests --max-queued-requests", "N",
               "Turn requests away when this many wait (default 4096)",
               [](auto& a, auto& s) { s.model.engine.max_waiting_requests = a.integer(1); }},
              {"--skip-tokenizer-init", "", "Load no tokenizer: prompts and answers are token ids",
               [](auto& a, auto& s) { s.text.enabled = !a.on(); }},
              no_effect("--enable-metrics", "", kAlwaysOn),
              no_effect("--enable-cache-report --enable-prompt-tokens-details", "", kAlwaysOn),
              no_effect("--enable-tokenizer-info-endpoint", "", kAlwaysOn),
              no_effect("--enable-log-requests --log-requests", "", kOneLog),
              no_effect("--disable-log-requests", "", kOneLog),
              no_effect("--disable-log-stats", "", kOneLog),
              no_effect("--disable-uvicorn-access-log", "", kOneLog),
              no_effect("--uvicorn-log-level --log-level-http", "LEVEL", kOneLog),
              no_effect("--api-server-count -asc", "N", "one process serves every connection"),
              refused("--kv-events-config", "JSON", "cache events are not published"),
          }};
}

FlagGroup chat_flags() {
  return {"Chat",
          {
              {"--url", "URL", "Talk to the server at this address, and load nothing",
               [](auto& a, auto& s) { s.chat.url = a.text(); }},
              {"--api-key", "KEY", "The server's key (also BALEEN_API_KEY or VLLM_API_KEY)",
               [](auto& a, auto& s) { s.server.api_keys = {a.text()}; }},
              {"--system --system-prompt", "TEXT", "The system message",
               [](auto& a, auto& s) { s.chat.system = a.text(); }},
              {"--max-tokens", "N", "The longest answer (default: what the context has left)",
               [](auto& a, auto& s) { s.chat.max_tokens = a.integer(1); }},
              {"--temperature", "T", "0 always takes the likeliest token (default: the model's own, or 1)",
               [](auto& a, auto& s) { s.chat.temperature = static_cast<float>(a.real(0, 2)); }},
          }};
}

}  // namespace baleen
