#include "router/census.h"

#include "core/units.h"
#include "server/body.h"
#include "server/json_writer.h"

namespace baleen::router {
namespace {

constexpr auto kPatience = std::chrono::seconds(1);
constexpr size_t kMostStatusBytes = 4 * kMiB;

// A worker need not be baleen.
bool is_status(const http::Response& answer) {
  try {
    return answer.status == 200 && answer.body.starts_with('{') &&
           Body(answer.body).root()["ranks"].is_array();
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

void Census::answer(Call call) {
  callers_.push_back(std::move(call));
  if (callers_.size() > 1) return;
  // One that is down is asked too: an engine that has failed still tells why.
  for (const std::shared_ptr<Upstream>& server : fleet_.servers()) {
    Part& part = parts_.emplace_back(server);
    part.exchange = server->send({.path = "/status"}, std::bind_front(&Census::hear, this, std::ref(part)));
  }
  awaited_ = parts_.size();
  if (awaited_ == 0) return finish();
  timer_.set(kPatience, [this] { finish(); });
}

void Census::hear(Part& part, http::Arrival& arrival) {
  if (arrival.head) part.answer.status = arrival.head->status;
  part.answer.body += arrival.bytes;
  if (!arrival.complete && !arrival.failure && part.answer.body.size() <= kMostStatusBytes) return;
  part.exchange.reset();
  if (--awaited_ == 0) finish();
}

void Census::finish() {
  JsonWriter out;
  out.begin_object().key("servers").begin_array();
  for (const Part& part : std::exchange(parts_, {})) {
    out.begin_object()
        .field("role", name_of(part.server->member().duty))
        .field("state", part.server->state());
    out.key("status")
        .literal(is_status(part.answer) ? std::string_view(part.answer.body) : "null")
        .end_object();
  }
  const std::string report = out.end_array().end_object().take();
  for (Call& call : std::exchange(callers_, {})) call.answer(json_response(report));
}

}  // namespace baleen::router
