#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "http/limits.h"
#include "http/message.h"
#include "http/reply.h"
#include "http/tls.h"

namespace boost::asio {
class io_context;
}

namespace baleen::http {

// Called on the server's one thread, so each function must return quickly.
class Handler {
 public:
  virtual ~Handler() = default;

  // Sees a request before its body is read. An answer here spares the reading.
  virtual std::optional<Response> screen(const Request& head) = 0;
  // Takes a request that passed `screen`.
  virtual void handle(Request request, Reply reply) = 0;
  // Words the server's own refusals. `head` holds as much as could be parsed.
  virtual Response refuse(const Request& head, int status, std::string_view why) = 0;
};

// An HTTP/1.1 server that runs all its connections on one thread of its own.
class Server {
 public:
  // Starts at once, or throws Error. Raises the process's open-file limit as far as it may.
  Server(const std::string& host, uint16_t port, const Limits& limits, Handler& handler,
         const Certificate& certificate = {});
  ~Server();

  uint16_t port() const;
  std::string url() const;
  bool is_loopback() const;
  // Requests that have been screened and whose answers are not yet wholly written.
  int requests_in_progress() const;

  // Runs a short task on the server's thread. A task posted after `close` never runs.
  void post(std::function<void()> task);
  // For client.h, which shares the thread.
  boost::asio::io_context& context();
  // Takes over SIGTERM and SIGINT until `close`.
  void on_signal(std::function<void()> action);
  // Closes the port and every connection, and waits for the thread. The handler is not called again.
  void close();

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace baleen::http
