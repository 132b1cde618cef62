#pragma once

#include <list>
#include <string>

#include "http/server.h"

namespace baleen {

// Passes for a prefill or decode server, and answers at once. It holds streams until told to play them.
class StandIn final : private http::Handler {
 public:
  static constexpr std::string_view kEvent =
      R"(data: {"id":"cmpl-0123456789abcdef0123456789abcdef","object":"text_completion","created":1700000000,)"
      R"("model":"stand-in","choices":[{"index":0,"text":" word","logprobs":null,"finish_reason":null}]})"
      "\n\n";
  static constexpr std::string_view kDone = "data: [DONE]\n\n";

  // Its thread, on which the rest are called.
  http::Server& server() { return server_; }

  size_t streams() const { return streams_.size(); }
  void send_token();
  void end_streams();

 private:
  std::optional<http::Response> screen(const http::Request& /*head*/) override { return std::nullopt; }
  void handle(http::Request request, http::Reply reply) override;
  http::Response refuse(const http::Request& /*head*/, int status, std::string_view why) override {
    return {status, "text/plain", std::string(why)};
  }

  std::list<http::Reply> streams_;
  http::Server server_{"127.0.0.1", 0, {}, *this};
};

}  // namespace baleen
