#include "server/peers.h"

#include <arpa/inet.h>
#include <fmt/ranges.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>

#include <algorithm>
#include <charconv>
#include <memory>

#include "core/error.h"
#include "http/message.h"

namespace baleen {
namespace {

constexpr int kBits = 128;
constexpr int kV4Start = 96;
constexpr std::array<uint8_t, kV4Start / 8> kV4Prefix = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xFF, 0xFF};

bool is_localhost(std::string_view text) { return http::equal_ignoring_case(text, "localhost"); }

}  // namespace

std::optional<IpAddress> IpAddress::parse(std::string_view text) {
  if (is_localhost(text)) text = "127.0.0.1";
  if (text.size() > INET6_ADDRSTRLEN + 2 || text.find('\0') != std::string_view::npos) return std::nullopt;
  const bool bracketed = text.starts_with('[') && text.ends_with(']');
  const std::string bare(bracketed ? text.substr(1, text.size() - 2) : text);
  IpAddress address;
  if (inet_pton(AF_INET6, bare.c_str(), address.bytes_.data()) == 1) return address;
  std::ranges::copy(kV4Prefix, address.bytes_.begin());
  if (!bracketed && inet_pton(AF_INET, bare.c_str(), &address.bytes_[kV4Prefix.size()]) == 1) return address;
  return std::nullopt;
}

bool IpAddress::is_v4() const { return std::equal(kV4Prefix.begin(), kV4Prefix.end(), bytes_.begin()); }

bool IpAddress::is_wildcard() const { return *this == prefix(is_v4() ? kV4Start : 0); }

bool IpAddress::is_loopback() const {
  return is_v4() ? bytes_[kV4Prefix.size()] == 127 : *this == parse("::1");
}

IpAddress IpAddress::destination() const {
  return is_wildcard() ? *parse(is_v4() ? "127.0.0.1" : "::1") : *this;
}

IpAddress IpAddress::prefix(int bits) const {
  IpAddress cut = *this;
  for (uint8_t& byte : cut.bytes_) {
    byte &= static_cast<uint8_t>(0xFF00 >> std::clamp(bits, 0, 8));
    bits -= 8;
  }
  return cut;
}

std::string IpAddress::text() const {
  std::array<char, INET6_ADDRSTRLEN> text{};
  inet_ntop(is_v4() ? AF_INET : AF_INET6, &bytes_[is_v4() ? kV4Prefix.size() : 0], text.data(), text.size());
  return text.data();
}

AllowedPeers::AllowedPeers(const std::vector<std::string>& entries) {
  for (const std::string& entry : entries) {
    if (is_localhost(entry)) {
      ranges_.insert(ranges_.end(), {parse_range("127.0.0.0/8"), parse_range("::1")});
    } else {
      ranges_.push_back(parse_range(entry));
    }
  }
}

AllowedPeers::Range AllowedPeers::parse_range(std::string_view entry) {
  const std::string_view host = entry.substr(0, entry.find('/'));
  const std::optional<IpAddress> first = IpAddress::parse(host);
  if (!first) fail("{:.80?} is not an address or a range such as 10.0.0.0/8; names are not looked up", entry);
  if (host == entry) {
    require(!first->is_wildcard(), "no peer has the address {0}; {0}/0 is the range of all", entry);
    return {*first, kBits};
  }
  const int start = host.find(':') == std::string_view::npos ? kV4Start : 0;
  const char* last = entry.data() + entry.size();
  uint8_t length = 0;
  const auto [end, error] = std::from_chars(entry.data() + host.size() + 1, last, length);
  const int bits = start + length;
  require(error == std::errc() && end == last && bits <= kBits,
          "{:.80?} needs a length from 0 to {} after its slash", entry, kBits - start);
  // An interface's own address and mask is more likely a slip than a wish to allow its whole network.
  require(first->prefix(bits) == *first, "{} does not start at its range's first address, which is {}", entry,
          first->prefix(bits).text());
  return {*first, bits};
}

bool AllowedPeers::allows(const IpAddress& address) const {
  return std::ranges::any_of(ranges_, [&](const Range& range) {
    return range.first.is_v4() == address.is_v4() && range.first == address.prefix(range.bits);
  });
}

bool AllowedPeers::only_loopback() const {
  // A wider range around loopback starts below it.
  return std::ranges::all_of(ranges_, &IpAddress::is_loopback, &Range::first);
}

std::string AllowedPeers::text() const {
  std::vector<std::string> texts;
  for (const auto& [first, bits] : ranges_) {
    const int length = bits - (first.is_v4() ? kV4Start : 0);
    texts.push_back(bits == kBits ? first.text() : fmt::format("{}/{}", first.text(), length));
  }
  return fmt::to_string(fmt::join(texts, ", "));
}

std::vector<std::string> outward_addresses(std::string_view host) {
  const std::optional<IpAddress> listening = IpAddress::parse(host);
  if (!listening || !listening->is_wildcard()) return {};
  ifaddrs* first = nullptr;
  require(getifaddrs(&first) == 0, "cannot list this machine's addresses");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);

  std::vector<std::string> texts;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || (entry->ifa_flags & IFF_RUNNING) == 0) continue;
    const bool v4 = entry->ifa_addr->sa_family == AF_INET;
    if (!v4 && (listening->is_v4() || entry->ifa_addr->sa_family != AF_INET6)) continue;
    std::array<char, NI_MAXHOST> text{};
    const socklen_t size = v4 ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
    if (getnameinfo(entry->ifa_addr, size, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST) != 0)
      continue;
    // One that is local to a link comes with a zone, and so drops out here.
    const std::optional<IpAddress> address = IpAddress::parse(text.data());
    if (address && !address->is_loopback()) texts.push_back(address->text());
  }
  return texts;
}

}  // namespace baleen
