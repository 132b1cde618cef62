#pragma once

#include <chrono>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace baleen::http {

using Clock = std::chrono::steady_clock;
using Headers = std::vector<std::pair<std::string, std::string>>;

struct Request {
  std::string method;  // HEAD arrives as GET, and its answer loses the body on the way out
  std::string path;    // without the query
  Headers headers;
  std::string body;
  bool from_loopback = false;
  std::string own_address;    // of the server's end of the connection
  Clock::time_point arrived;  // of its first byte

  // The first with this name, in any case; empty if there is none.
  std::string_view header(std::string_view name) const;
};

struct Response {
  int status = 200;
  std::string content_type;
  std::string body;
  Headers headers;
  bool close = false;  // the connection, afterwards
};

bool equal_ignoring_case(std::string_view a, std::string_view b);

}  // namespace baleen::http
