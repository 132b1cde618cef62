#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace baleen::http {

// Where a server listens.
struct Url {
  std::string host;  // a name or an address, in lower case and without brackets
  uint16_t port = 80;
  bool tls = false;

  std::string authority() const;  // "[::1]:8000"
  std::string text() const { return (tls ? "https://" : "http://") + authority(); }
  bool operator==(const Url&) const = default;
};

// Takes http[s]://HOST[:PORT], with nothing after it but a slash. Throws Error.
Url parse_url(std::string_view text);
// The same, where HOST may also be a range of up to 256 IPv4 addresses, as in http://10.0.0.16/28:8000.
std::vector<Url> parse_urls(std::string_view text);

}  // namespace baleen::http
