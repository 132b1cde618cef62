#include "http/url.h"

#include <arpa/inet.h>

#include <algorithm>
#include <cctype>
#include <charconv>

#include "core/error.h"

namespace baleen::http {
namespace {

constexpr int kWidestRange = 24;
constexpr size_t kMaxHostBytes = 253;

bool is_name(std::string_view host) {
  const auto allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '.' || c == '-' || c == '_';
  };
  return !host.empty() && host.size() <= kMaxHostBytes && std::ranges::all_of(host, allowed);
}

bool is_ipv6(const std::string& host) {
  in6_addr address{};
  return host.find('\0') == std::string::npos && inet_pton(AF_INET6, host.c_str(), &address) == 1;
}

}  // namespace

std::string Url::authority() const {
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port)
                                             : fmt::format("[{}]:{}", host, port);
}

Url parse_url(std::string_view text) {
  const auto check = [&](bool holds, std::string_view why) {
    require(holds, "{:?} is not a server's URL, such as http://127.0.0.1:8000: {}", text.substr(0, 100), why);
  };
  const bool tls = text.starts_with("https://");
  check(tls || text.starts_with("http://"), "it must start with http:// or https://");
  std::string_view rest = text.substr(text.find("//") + 2);
  if (rest.ends_with('/')) rest.remove_suffix(1);
  check(rest.find_first_of("/?#@") == std::string_view::npos, "it can have only a host and a port");

  const bool bracketed = rest.starts_with('[') && rest.find(']') != std::string_view::npos;
  const size_t end = bracketed ? rest.find(']') + 1 : std::min(rest.find(':'), rest.size());
  Url url{.host = std::string(bracketed ? rest.substr(1, end - 2) : rest.substr(0, end)), .tls = tls};
  if (tls) url.port = 443;
  for (char& c : url.host) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  check(bracketed ? is_ipv6(url.host) : is_name(url.host), "its host is neither a name nor an address");

  if (end == rest.size()) return url;
  const char* last = rest.data() + rest.size();
  const auto [stop, error] = std::from_chars(rest.data() + end + 1, last, url.port);
  check(rest[end] == ':' && error == std::errc() && stop == last && url.port > 0,
        "its port must be from 1 to 65535");
  return url;
}

std::vector<Url> parse_urls(std::string_view text) {
  const size_t host = std::min(text.find("//"), text.size() - 2) + 2;
  const size_t slash = std::min(text.find('/', host), text.size());
  in_addr first{};
  if (slash + 1 >= text.size() ||
      inet_pton(AF_INET, std::string(text.substr(host, slash - host)).c_str(), &first) != 1)
    return {parse_url(text)};
  int length = 0;
  const char* rest = std::from_chars(text.data() + slash + 1, text.data() + text.size(), length).ptr;
  if (rest == text.data() + slash + 1) return {parse_url(text)};
  Url url = parse_url(std::string(text.substr(0, slash)).append(rest, text.data() + text.size()));
  require(length >= kWidestRange && length <= 32, "{:.100?} needs a length from {} to 32 after its slash",
          text, kWidestRange);
  const uint32_t start = ntohl(first.s_addr);
  const uint32_t count = 1U << (32 - length);
  require(start % count == 0, "{:.100?} does not start at its range's first address", text);
  std::vector<Url> urls;
  for (uint32_t i = 0; i < count; ++i) {
    url.host = url.host.substr(0, url.host.rfind('.') + 1) + std::to_string(start % 256 + i);
    urls.push_back(url);
  }
  return urls;
}

}  // namespace baleen::http
