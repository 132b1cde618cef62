#include "bench/stand_in.h"

namespace baleen {

void StandIn::handle(http::Request request, http::Reply reply) {
  if (request.body.starts_with(R"({"stream":true)") && request.header("x-baleen-role") == "decode")
    return streams_.emplace_back(std::move(reply)).open({.content_type = "text/event-stream"});
  reply.send({.content_type = "application/json",
              .body = request.path == "/version"
                          ? R"({"numerics":"none","disaggregation":{"mode":"both","bootstrap_port":1}})"
                          : std::string(kEvent.substr(kEvent.find('{')))});
}

void StandIn::send_token() {
  const std::string event = ": 0 0 12345\n" + std::string(kEvent);
  for (http::Reply& stream : streams_) stream.write(event);
}

void StandIn::end_streams() {
  for (http::Reply& stream : std::exchange(streams_, {})) {
    stream.write(kDone);
    stream.close();
  }
}

}  // namespace baleen
