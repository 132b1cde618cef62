#pragma once

#include <gmock/gmock.h>

#include <atomic>
#include <list>

#include "cli/program.h"
#include "http/server.h"
#include "server/client.h"

namespace baleen {

// Stands for another maker's server, and keeps what it is asked.
class MockServer final : public http::Handler {
 public:
  // Gets the body, or for a GET its path. An answer with status 0 is never sent.
  using Script = std::function<http::Response(const Json& request)>;

  explicit MockServer(Script script) : script_(std::move(script)) {}
  ~MockServer() override { server_.close(); }

  std::string url() const { return server_.url(); }
  std::vector<Json> requests() const;
  // Runs a command of baleen against it.
  Outcome ask(const std::string& command, std::string_view variables = "") const {
    return run(command + " --base-url " + url(), "", variables);
  }

  std::atomic<int> checks_until_ready = 0;

 private:
  std::optional<http::Response> screen(const http::Request& head) override;
  void handle(http::Request request, http::Reply reply) override;
  http::Response refuse(const http::Request& /*head*/, int status, std::string_view /*why*/) override {
    return {status};
  }

  Script script_;
  mutable std::mutex mutex_;
  std::vector<Json> requests_;
  std::list<http::Reply> unanswered_;
  http::Server server_{"127.0.0.1", 0, {}, *this};
};

inline http::Response answer_of(const Json& choice) { return {.body = Json{{"choices", {choice}}}.dump()}; }
inline http::Response overload() { return {.status = 500, .body = R"({"error": {"message": "too busy"}})"}; }

}  // namespace baleen
