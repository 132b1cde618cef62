#include "cli/hand_off_flags.h"

#include <ranges>

#include "cli/flags.h"
#include "cli/json_argument.h"

namespace baleen {
namespace {

using Given = HandOffFlags::Given;

constexpr std::string_view kOverUcx = "KV always travels over UCX, which UCX_TLS and UCX_NET_DEVICES steer";
constexpr double kLeastSeconds = 0.01;
constexpr double kMostSeconds = 86400;

Flag kept(std::string_view names, std::string_view value, std::string_view help,
          Given HandOffFlags::* place) {
  return {names, value, help, [place](const Argument& a, Settings& s) { s.handing.*place = a; }};
}

// The keys of --kv-transfer-config that are honoured.
struct TransferKeys {
  Given role;
  Given policy;
  Given lease;
};

[[noreturn]] void disagree(const Argument& one, const Argument& other) {
  misuse("{} {} disagrees with {} {}; give one", one.name, one.text(), other.name, other.text());
}

void add_lease(const Argument& given, Given& lease) {
  if (lease && lease->real(kLeastSeconds, kMostSeconds) != given.real(kLeastSeconds, kMostSeconds))
    disagree(*lease, given);
  lease = given;
}

void read_keys(const Argument& config, TransferKeys& keys, Settings& settings) {
  for (const auto& [key, a] : members_of(config)) {
    if (a.values.front() == "null") continue;
    if (key == "kv_role") {
      keys.role = a;
    } else if (key == "kv_load_failure_policy") {
      keys.policy = a;
    } else if (key == "kv_lease_duration") {
      add_lease(a, keys.lease);
    } else if (key == "kv_connector_extra_config") {
      read_keys({a.name, {merge_json("", a, "")}}, keys, settings);
    } else if (key == "kv_connector" &&
               !a.is({"NixlConnector", "MooncakeConnector", "MooncakeConnectorV1", "MoRIIOConnector"})) {
      a.refuse("KV is only handed from prefill to decode, as by NixlConnector");
    } else {
      note_no_effect(a, settings, key == "kv_connector" ? kOverUcx : "baleen has its own connector");
    }
  }
}

void read_mode(const HandOffFlags& flags, const Given& role, HandOffOptions& options) {
  enum Mode : uint8_t { kPrefill, kDecode, kBoth, kNeither };
  size_t mode = kNeither;
  if (flags.mode && !flags.mode->is({"null"})) mode = flags.mode->choice({"prefill", "decode", "null"});
  if (role) {
    const size_t own = role->choice({"kv_producer", "kv_consumer", "kv_both"});
    if (flags.mode && own != mode) disagree(*role, *flags.mode);
    mode = own;
  } else if (flags.config && !flags.mode) {
    misuse("{} needs a kv_role: kv_producer, kv_consumer or kv_both", flags.config->name);
  }
  options.gives = mode == kPrefill || mode == kBoth;
  options.takes = mode == kDecode || mode == kBoth;
}

AllowedPeers read_peers(const Argument& given) {
  std::vector<std::string> entries;
  for (const std::string& value : given.values) {
    for (const auto entry : std::views::split(value, ',')) {
      if (!entry.empty()) entries.emplace_back(entry.begin(), entry.end());
    }
  }
  if (entries.empty()) misuse("{} cannot be empty", given.name);
  try {
    return AllowedPeers(entries);
  } catch (const Error& error) {
    misuse("{}: {}", given.name, error.what());
  }
}

bool is_loopback(std::string_view host) {
  const std::optional<IpAddress> address = IpAddress::parse(host);
  return address && address->is_loopback();
}

// Claims come in where requests do. Any other node keeps to loopback unless some flag speaks of another
// machine.
std::string own_host(const Settings& settings) {
  const ModelOptions& model = settings.model;
  if (model.engine.hand_off.gives && model.node.index == 0) return settings.server.host;
  const bool reached_from_afar = model.engine.hand_off.gives && !is_loopback(settings.server.host);
  const bool local =
      !reached_from_afar && settings.hand_off.peers.only_loopback() && is_loopback(model.node.address);
  return local ? "127.0.0.1" : "";
}

}  // namespace

FlagGroup hand_off_flags() {
  constexpr std::string_view kLearnt = "each side learns the other's layout when they connect";
  return {
      "Prefill and decode",
      {
          kept("--disaggregation-mode", "ROLE",
               "prefill keeps prompts' KV for other servers, decode takes it from them, and null (default) "
               "does neither",
               &HandOffFlags::mode),
          kept("--kv-transfer-config", "JSON",
               "The same by kv_role: kv_producer, kv_consumer or kv_both. Its kv_lease_duration and "
               "kv_load_failure_policy (fail, or recompute) are honoured too",
               &HandOffFlags::config),
          kept("--disaggregation-bootstrap-port", "N",
               "Where prefill listens for decode (default 8998, or any free port if that is in use; 0 for "
               "any). Decode calls it where a request names no port",
               &HandOffFlags::port),
          kept("--disaggregation-allowed-peers", "RANGE...",
               "The prefill servers that requests may send decode to: addresses, ranges such as 10.0.0.0/8, "
               "DNS names, and localhost (the default)",
               &HandOffFlags::peers),
          kept(
              "--disaggregation-lease-timeout", "SECONDS",
              "How long prefill keeps KV that nobody claims, and decode waits for a request to reach prefill "
              "(default 30)",
              &HandOffFlags::lease),
          kept("--disaggregation-silence-timeout", "SECONDS",
               "Give up a hand-off whose other side has been silent for this long (default 10)",
               &HandOffFlags::silence),
          no_effect("--disaggregation-transfer-backend", "NAME", kOverUcx),
          no_effect("--disaggregation-ib-device", "NAME", kOverUcx),
          no_effect("--disaggregation-decode-tp", "N", kLearnt),
          no_effect("--disaggregation-decode-dp", "N", kLearnt),
          no_effect("--num-reserved-decode-tokens", "N", "a request takes pages as it grows"),
      },
      true};
}

void resolve_hand_off(Settings& settings) {
  const HandOffFlags& flags = settings.handing;
  HandOffOptions& options = settings.model.engine.hand_off;
  TransferKeys keys{.lease = flags.lease};
  if (flags.config) read_keys(*flags.config, keys, settings);
  read_mode(flags, keys.role, options);
  if (!options.any()) {
    return pass_over({flags.port, flags.peers, flags.silence, keys.lease, keys.policy}, settings,
                     "without --disaggregation-mode, prefill and decode run in one server");
  }
  if (settings.model.command != "serve" && settings.model.command != "plan")
    (keys.role ? keys.role : flags.mode)->refuse("only `baleen serve` hands KV over");

  if (keys.lease) options.lease_seconds = keys.lease->real(kLeastSeconds, kMostSeconds);
  if (flags.silence) options.silence_seconds = flags.silence->real(kLeastSeconds, kMostSeconds);
  if (options.takes) {
    options.recompute = keys.policy && keys.policy->choice({"fail", "recompute"}) == 1;
    if (flags.peers) settings.hand_off.peers = read_peers(*flags.peers);
  } else {
    pass_over({keys.policy, flags.peers}, settings, "a prefill server takes no KV from others");
  }
  const int port = flags.port ? flags.port->integer(0, 65535) : kDefaultBootstrapPort;
  if (port != 0) settings.hand_off.usual_port = port;
  settings.model.hand_off = {.host = own_host(settings),
                             .port = port,
                             .or_any_port = !flags.port,
                             .secret = settings.model.node.secret};
}

}  // namespace baleen
