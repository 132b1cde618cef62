#pragma once

#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "router/fleet.h"
#include "server/call.h"

namespace baleen::router {

// Passes an operator's requests on to many servers, with the router's admin key if it has one. The answer is
// the first error, or else the last server's.
class Broadcasts {
 public:
  explicit Broadcasts(std::string admin_key) : admin_key_(std::move(admin_key)) {}

  void start(std::vector<std::shared_ptr<Upstream>> servers, const http::Request& request, Call call);

 private:
  struct Part {
    std::shared_ptr<Upstream> server;
    std::unique_ptr<http::Exchange> exchange;
    http::Response answer;
  };

  struct Broadcast {
    Call call;
    std::list<Part> parts;
    std::optional<ApiError> error;
  };

  void hear(std::list<Broadcast>::iterator broadcast, std::list<Part>::iterator part, http::Arrival& arrival);

  std::string admin_key_;
  std::list<Broadcast> live_;
};

}  // namespace baleen::router
