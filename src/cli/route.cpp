#include <algorithm>
#include <csignal>

#include "checkpoint/hub.h"
#include "cli/commands.h"
#include "router/router.h"

namespace baleen {
namespace {

using router::Duty;

constexpr double kLeastSeconds = 0.01;
// A server closes a connection that has been idle for twice this.
constexpr double kMostCheckSeconds = 60;

// SGLang's router takes a bootstrap port, or "none", after each prefill URL.
bool names_bootstrap_port(std::string_view word) {
  return word == "none" || word.find_first_not_of("0123456789") == std::string_view::npos;
}

Flag members(std::string_view names, std::string_view help, Duty duty) {
  return {names, "URL...", help, [duty](const Argument& a, Settings& s) {
            for (const std::string& word : a.texts()) {
              if (duty == Duty::kPrefill && &word != a.values.data() && names_bootstrap_port(word)) {
                note_no_effect({fmt::format("{} after {}", word, a.name)}, s,
                               "the router asks each prefill server for its bootstrap port");
                continue;
              }
              try {
                for (const http::Url& url : http::parse_urls(word)) s.router.members.push_back({duty, url});
              } catch (const Error& error) {
                misuse("{}: {}", a.name, error.what());
              }
            }
          }};
}

}  // namespace

std::vector<FlagGroup> route_flags() {
  FlagGroup own{
      "Router",
      {
          members("--prefill",
                  "Servers that compute prompts, as http[s]://HOST:PORT. HOST may be a name with many "
                  "addresses, or a range such as 10.0.0.16/28",
                  Duty::kPrefill),
          members("--decode", "Servers that take prompts' KV from those, and generate", Duty::kDecode),
          members("--worker --worker-urls", "Servers that answer whole requests", Duty::kWorker),
          {"--server-api-key", "KEY", "The key that the servers ask for (default: the first --api-key)",
           [](auto& a, auto& s) { s.router.server_api_key = a.text(); }},
          {"--server-ca-certs", "FILE",
           "Trust servers' certificates by these (default: SSL_CERT_FILE, or the host's)",
           [](auto& a, auto& s) { s.router.authorities_file = a.text(); }},
          {"--dns-interval", "SECONDS", "Look up servers' names this often (default 10)",
           [](auto& a, auto& s) { s.router.lookup_interval = a.seconds(kLeastSeconds, 86400); }},
          {"--health-check-interval --health-check-interval-secs", "SECONDS",
           "Check each server this often (default 1)",
           [](auto& a, auto& s) { s.router.health_interval = a.seconds(kLeastSeconds, kMostCheckSeconds); }},
          {"--health-check-timeout --health-check-timeout-secs", "SECONDS",
           "Move the requests of a server that has been silent for this long (default 10)",
           [](auto& a, auto& s) { s.router.health_timeout = a.seconds(kLeastSeconds, 86400); }},
          {"--drain-timeout", "SECONDS",
           "Move what a draining server still has after this long (default 600)",
           [](auto& a, auto& s) { s.router.drain_time = a.seconds(0, router::kMostDrainSeconds); }},
          {"--retry-timeout", "SECONDS", "How long a request waits when no server can take it (default 10)",
           [](auto& a, auto& s) { s.router.retry_timeout = a.seconds(0, 86400); }},
          no_effect("--pd-disaggregation --vllm-pd-disaggregation", "",
                    "--prefill and --decode say that already"),
          no_effect("--policy", "NAME", "servers are chosen by load and shared prefix"),
      }};
  return {std::move(own), listening_flags(), general_flags()};
}

void run_route(Settings settings, const Log& log) {
  std::signal(SIGPIPE, SIG_IGN);  // the log's reader may leave
  if (settings.exit_with_stdin) stop_at_end_of_stdin();
  if (settings.router.authorities_file.empty())
    settings.router.authorities_file = HubSettings::from_environment().ca_file;
  const auto has = [&](Duty duty) {
    return std::ranges::count(settings.router.members, duty, &router::Member::duty) > 0;
  };
  if (!has(Duty::kWorker) && !(has(Duty::kPrefill) && has(Duty::kDecode)))
    log.warn(
        "No request can be answered until the router has a worker, or both a prefill and a decode server; "
        "POST /servers/join adds one");
  router::Router(std::move(settings.server), std::move(settings.router), log).run();
}

}  // namespace baleen
