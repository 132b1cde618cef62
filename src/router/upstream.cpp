#include "router/upstream.h"

#include <algorithm>

#include "router/transcript.h"
#include "server/body.h"

namespace baleen::router {
namespace {

constexpr size_t kMostAnswerBytes = size_t{64} << 10;
constexpr int kLastPort = 65535;

http::Outgoing with_key(http::Outgoing request, const std::string& key) {
  if (!key.empty() &&
      std::ranges::count(request.headers, "authorization", &http::Headers::value_type::first) == 0)
    request.headers.emplace_back("authorization", "Bearer " + key);
  return request;
}

Upstream::Identity read_identity(const http::Response& answer, Duty duty) {
  require(answer.status != 401, "it wants an API key that the router does not have; give --server-api-key");
  if (duty == Duty::kWorker && answer.status == 404) return {};
  require(answer.status == 200, "{}", read_error(answer.body, answer.status).message);
  const Body body(answer.body);
  const Field disaggregation = body.root()["disaggregation"];
  const std::string_view mode = disaggregation["mode"].string().value_or("");
  require(duty == Duty::kWorker || mode == "both" || mode == name_of(duty),
          "it was not started with --disaggregation-mode {}", name_of(duty));
  return {std::string(body.root()["numerics"].string().value_or("")),
          disaggregation["bootstrap_port"].integer(1, kLastPort).value_or(0)};
}

}  // namespace

Upstream::Upstream(const Setting& setting, Member member)
    : setting_(setting),
      member_(std::move(member)),
      requests_(setting.network, member_.url, setting.tls),
      checks_(setting.network, member_.url, setting.tls,
              [this] { suspect("it has closed the router's connection"); }),
      timer_(setting.network) {
  if (is_name(member_.url) && member_.address.empty()) {
    fault_ = "its name has no address";
  } else {
    pin(member_.address);
  }
}

void Upstream::pin(const std::string& address) {
  requests_.pin(member_.address = address);
  checks_.pin(address);
  fault_ = "it has not answered yet";
  check();
}

std::string Upstream::name() const {
  return fmt::format("the {} server at {}{}", name_of(member_.duty), member_.url.text(),
                     member_.address.empty() ? "" : fmt::format(" ({})", member_.address));
}

std::unique_ptr<http::Exchange> Upstream::send(http::Outgoing request, http::Exchange::Listener listener) {
  return requests_.send(with_key(std::move(request), setting_.options.server_api_key), std::move(listener));
}

void Upstream::suspect(const std::string& why) {
  if (!is_up()) return;
  set_fault(why);
  if (!check_) check();
}

void Upstream::drain(std::chrono::milliseconds time) {
  deadline_.emplace(setting_.network).set(time, [this] { requests_.cut("its time to drain is over"); });
}

void Upstream::check() { ask("/health", &Upstream::on_health); }

void Upstream::ask(const char* path, void (Upstream::*answered)(const http::Response&)) {
  timer_.set(setting_.options.health_timeout, [this] { on_silence(); });
  check_ = checks_.send(with_key({.path = path}, setting_.options.server_api_key),
                        [this, answered](http::Arrival& arrival) {
                          if (arrival.failure) return conclude(*arrival.failure);
                          if (arrival.head) answer_ = std::move(*arrival.head);
                          if (answer_.body.size() < kMostAnswerBytes) answer_.body += arrival.bytes;
                          if (arrival.complete) (this->*answered)(answer_);
                        });
  identified_ = identified_ && check_->is_reused();
}

void Upstream::on_health(const http::Response& answer) {
  if (answer.status != 200) return conclude(read_error(answer.body, answer.status).message);
  identified_ ? conclude({}) : ask("/version", &Upstream::on_version);
}

void Upstream::on_version(const http::Response& answer) {
  try {
    identity_ = read_identity(answer, member_.duty);
  } catch (const Error& error) {
    return conclude(error.what());
  }
  identified_ = true;
  conclude({});
}

// One that is sending tokens is not frozen, however late its answer to the check.
void Upstream::on_silence() {
  const auto timeout = setting_.options.health_timeout;
  if (const auto left = requests_.last_heard() + timeout - http::Clock::now(); left.count() > 0)
    return timer_.set(left, [this] { on_silence(); });
  const std::string why =
      fmt::format("it has been silent for {:g} s", std::chrono::duration<double>(timeout).count());
  conclude(why);
  requests_.cut(why);
}

void Upstream::conclude(std::string fault) {
  check_.reset();
  set_fault(std::move(fault));
  timer_.set(setting_.options.health_interval, [this] { check(); });
}

void Upstream::set_fault(std::string fault) {
  if (fault == fault_) return;
  fault_ = std::move(fault);
  if (is_up()) return setting_.log.info("Using {}", name());
  prefixes.clear();
  setting_.log.warn("Not using {}: {}", name(), fault_);
}

}  // namespace baleen::router
