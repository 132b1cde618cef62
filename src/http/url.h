#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace baleen::http {

// Where a server listens.
struct Url {
  std::string host;  // a name or an address, in lower case and without brackets
  uint16_t port = 80;

  std::string authority() const;  // "[::1]:8000"
  std::string text() const { return "http://" + authority(); }
  bool operator==(const Url&) const = default;
};

// Takes http://HOST[:PORT], with nothing after it but a slash. Throws Error.
Url parse_url(std::string_view text);

}  // namespace baleen::http
