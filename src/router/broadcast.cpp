#include "router/broadcast.h"

#include "router/transcript.h"

namespace baleen::router {

void Broadcasts::start(std::vector<std::shared_ptr<Upstream>> servers, const http::Request& request,
                       Call call) {
  if (servers.empty()) return call.refuse({503, "no server is up"});
  http::Outgoing outgoing{request.method,
                          request.path,
                          {{"x-request-id", call.record.id()}},
                          std::make_shared<const std::string>(request.body)};
  if (!admin_key_.empty()) outgoing.headers.emplace_back("authorization", "Bearer " + admin_key_);
  const auto broadcast = live_.emplace(live_.end(), std::move(call));
  for (std::shared_ptr<Upstream>& server : servers) {
    const auto part = broadcast->parts.emplace(broadcast->parts.end(), std::move(server));
    part->exchange = part->server->send(outgoing, std::bind_front(&Broadcasts::hear, this, broadcast, part));
  }
}

void Broadcasts::hear(std::list<Broadcast>::iterator broadcast, std::list<Part>::iterator part,
                      http::Arrival& arrival) {
  http::Response& answer = part->answer;
  if (arrival.head) answer = {arrival.head->status, std::move(arrival.head->content_type)};
  answer.body += arrival.bytes;
  if (!arrival.complete && !arrival.failure) return;
  if (!broadcast->error && (arrival.failure || answer.status != 200)) {
    ApiError error =
        arrival.failure ? ApiError{502, *arrival.failure} : read_error(answer.body, answer.status);
    error.message = fmt::format("{}: {}", part->server->name(), error.message);
    broadcast->error = std::move(error);
  }
  if (broadcast->parts.size() > 1) {
    broadcast->parts.erase(part);
    return;
  }
  broadcast->error ? broadcast->call.refuse(*broadcast->error) : broadcast->call.answer(std::move(answer));
  live_.erase(broadcast);
}

}  // namespace baleen::router
