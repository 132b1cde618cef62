#pragma once

#include <memory>
#include <string>

#include "http/message.h"
#include "router/prefixes.h"

namespace baleen::router {

// A client's request, in the form in which it goes to any number of servers.
struct Order {
  std::string method;
  std::string path;
  http::Headers headers;
  // If it generates, this lacks the closing brace and ends with a member, so that more can follow.
  std::shared_ptr<const std::string> body;
  bool generates = false;
  Trail trail;
};

// An order to generate gets its seed and its time here, so that every server gives it the same answer. Throws
// BadRequest if it is not a JSON object, or has a field that is the router's to set.
Order read_order(http::Request request, const std::string& id, bool generates);

}  // namespace baleen::router
