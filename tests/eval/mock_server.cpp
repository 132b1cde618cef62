#include "eval/mock_server.h"

namespace baleen {

std::vector<Json> MockServer::requests() const {
  const std::scoped_lock lock(mutex_);
  return requests_;
}

std::optional<http::Response> MockServer::screen(const http::Request& head) {
  if (head.path == "/health") return http::Response{checks_until_ready-- > 0 ? 503 : 200};
  if (head.path == "/v1/models") return http::Response{.body = R"({"data": [{"id": "<mock>"}]})"};
  return std::nullopt;
}

void MockServer::handle(http::Request request, http::Reply reply) {
  const std::scoped_lock lock(mutex_);
  requests_.push_back(request.body.empty() ? Json(request.path) : Json::parse(request.body));
  http::Response answer = script_(requests_.back());
  if (answer.status == 0) {
    unanswered_.push_back(std::move(reply));
  } else {
    reply.send(std::move(answer));
  }
}

}  // namespace baleen
