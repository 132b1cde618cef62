#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "router/options.h"
#include "server/server.h"

namespace baleen::router {

// The API of docs/api.md over many servers. See docs/router.md.
class Router {
 public:
  // Listens at once, or throws Error.
  Router(ServerOptions server, Options options, Log log);
  ~Router();

  uint16_t port() const;

  // Serves until stopped, and logs "Application startup complete." when it first has the servers to answer a
  // request. Call it once.
  void run();
  // As Server::stop.
  void stop();

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace baleen::router
