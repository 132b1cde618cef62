#include "client/client.h"

#include <nlohmann/json.hpp>
#include <thread>

#include "client/transfers.h"
#include "core/error.h"

namespace baleen::client {
namespace {

constexpr int kMaxDepth = 64;
constexpr double kProbeSeconds = 30;
constexpr auto kProbePause = std::chrono::milliseconds(250);

std::string root_of(std::string url) {
  if (url.find("://") == std::string::npos) url = "http://" + url;
  require(url.starts_with("http://") || url.starts_with("https://"), "{:.200?} is not an http or https URL",
          url);
  for (const std::string_view tail : {"/", "/chat/completions", "/completions", "/v1"}) {
    if (url.ends_with(tail)) url.resize(url.size() - tail.size());
  }
  return url;
}

}  // namespace

Reply send_one(const Endpoint& endpoint, const Call& call) {
  Reply result;
  run_transfers(endpoint, {.make = [&](int) { return call; },
                           .take = [&](int, Reply& reply) { result = std::move(reply); }});
  return result;
}

Json parse_json(std::string_view text) {
  bool too_deep = false;
  Json json = Json::parse(
      text, [&](int depth, Json::parse_event_t, Json&) { return !(too_deep |= depth > kMaxDepth); }, false);
  return too_deep || json.is_discarded() ? Json() : std::move(json);
}

const Json& value_at(const Json& json, const char* pointer) {
  static const Json kNull;
  const Json::json_pointer path(pointer);
  return json.contains(path) ? json.at(path) : kNull;
}

std::string text_at(const Json& json, const char* pointer) {
  const Json& value = value_at(json, pointer);
  return value.is_string() ? value.get<std::string>() : "";
}

Json Reply::json() const { return parse_json(body); }

Client::Client(Endpoint endpoint, double patience_seconds, const Note& note)
    : endpoint_(std::move(endpoint)) {
  endpoint_.url = root_of(endpoint_.url);
  require(endpoint_.api_key.find_first_of("\r\n") == std::string::npos, "the API key has a line break in it");
  const Clock::time_point start = Clock::now();
  for (bool first = true; const std::optional<std::string> why = why_not_ready(); first = false) {
    require(seconds_in(Clock::now() - start) < patience_seconds, "{}", *why);
    if (first && note) note(fmt::format("Waiting up to {} s for the server: {}", patience_seconds, *why));
    std::this_thread::sleep_for(kProbePause);
  }
}

// Throws for what waiting will not mend. A server need not have /health, nor list a model that was named.
std::optional<std::string> Client::why_not_ready() {
  Endpoint probing = endpoint_;
  if (probing.timeout_seconds == 0 || probing.timeout_seconds > kProbeSeconds)
    probing.timeout_seconds = kProbeSeconds;
  if (const Reply health = send_one(probing, {"/health"}); health.status == 0 || health.status == 503)
    return health.error;
  const Reply models = send_one(probing, {"/v1/models"});
  if (models.status == 0 || models.status >= 500) return models.error;
  if (models.status == 404 && !endpoint_.model.empty()) return std::nullopt;
  require(models.error.empty(), "{}", models.error);
  if (endpoint_.model.empty()) endpoint_.model = text_at(models.json(), "/data/0/id");
  require(!endpoint_.model.empty(), "{}/v1/models lists no model; name one with --model", url());
  return std::nullopt;
}

void Client::run(const Traffic& traffic) const { run_transfers(endpoint_, traffic); }

Reply Client::send(const Call& call) const { return send_one(endpoint_, call); }

}  // namespace baleen::client
