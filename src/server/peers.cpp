#include "server/peers.h"

#include <arpa/inet.h>
#include <fmt/ranges.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>

#include <algorithm>
#include <charconv>
#include <memory>
#include <mutex>
#include <ranges>

#include "core/error.h"
#include "http/message.h"

namespace baleen {
namespace {

constexpr int kBits = 128;
constexpr int kV4Start = 96;
constexpr std::array<uint8_t, kV4Start / 8> kV4Prefix = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xFF, 0xFF};

bool is_localhost(std::string_view text) { return http::equal_ignoring_case(text, "localhost"); }

// Its last label begins with a letter, so that a slip in an address is not taken for one.
bool is_name(std::string_view text) {
  if (text.ends_with('.')) text.remove_suffix(1);
  const std::string_view last = text.substr(text.rfind('.') + 1);
  return !last.empty() && std::isalpha(static_cast<unsigned char>(last[0])) != 0 &&
         std::ranges::all_of(
             text, [](unsigned char c) { return std::isalnum(c) != 0 || c == '.' || c == '-' || c == '_'; });
}

std::optional<IpAddress> address_of(const sockaddr* address) {
  std::array<char, NI_MAXHOST> text{};
  const socklen_t size = address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  if (getnameinfo(address, size, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST) != 0)
    return std::nullopt;
  // One that is local to a link comes with a zone, and so drops out here.
  return IpAddress::parse(text.data());
}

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

std::optional<std::vector<IpAddress>> look_up(const std::string& name) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  const int status = getaddrinfo(name.c_str(), nullptr, &hints, &first);
  std::vector<IpAddress> addresses;
  if (status != 0)
    return status == EAI_NONAME || status == EAI_NODATA ? std::optional(addresses) : std::nullopt;
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, freeaddrinfo);
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
    const std::optional<IpAddress> address = address_of(entry->ai_addr);
    if (address && std::ranges::count(addresses, *address) == 0) addresses.push_back(*address);
  }
  if (std::ranges::any_of(addresses, &IpAddress::is_v4))
    std::erase_if(addresses, std::not_fn(&IpAddress::is_v4));
  return addresses;
}

class AllowedPeers::Names {
 public:
  Names(std::vector<std::string> names, NameLookup lookup)
      : names_(std::move(names)), lookup_(std::move(lookup)) {}

  bool hold(const IpAddress& address) {
    const std::scoped_lock lock(mutex_);
    const auto known = [&] { return std::ranges::count(std::views::join(addresses_), address) > 0; };
    if (looked_ && http::Clock::now() - *looked_ < (known() ? kLifetime : kLeastPause)) return known();
    for (size_t i = 0; i < names_.size(); ++i) addresses_[i] = lookup_(names_[i]).value_or(addresses_[i]);
    looked_ = http::Clock::now();
    return known();
  }

 private:
  static constexpr std::chrono::milliseconds kLifetime = std::chrono::seconds(10);
  static constexpr std::chrono::milliseconds kLeastPause{100};

  const std::vector<std::string> names_;
  const NameLookup lookup_;
  std::mutex mutex_;
  std::vector<std::vector<IpAddress>> addresses_{names_.size()};
  std::optional<http::Clock::time_point> looked_;
};

AllowedPeers::AllowedPeers(const std::vector<std::string>& entries, NameLookup lookup) {
  for (const std::string& entry : entries) {
    if (is_localhost(entry)) {
      ranges_.insert(ranges_.end(), {parse_range("127.0.0.0/8"), parse_range("::1")});
    } else if (is_name(entry)) {
      names_.push_back(entry);
    } else {
      ranges_.push_back(parse_range(entry));
    }
  }
  if (!names_.empty()) named_ = std::make_shared<Names>(names_, std::move(lookup));
}

AllowedPeers::Range AllowedPeers::parse_range(std::string_view entry) {
  const std::string_view host = entry.substr(0, entry.find('/'));
  const std::optional<IpAddress> first = IpAddress::parse(host);
  if (!first) fail("{:.80?} is not an address, a name or a range such as 10.0.0.0/8", entry);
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
  const auto holds = [&](const Range& range) {
    return range.first.is_v4() == address.is_v4() && range.first == address.prefix(range.bits);
  };
  return std::ranges::any_of(ranges_, holds) || (named_ && named_->hold(address));
}

bool AllowedPeers::only_loopback() const {
  // A wider range around loopback starts below it.
  return names_.empty() && std::ranges::all_of(ranges_, &IpAddress::is_loopback, &Range::first);
}

std::string AllowedPeers::text() const {
  std::vector<std::string> texts = names_;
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
    const std::optional<IpAddress> address = address_of(entry->ifa_addr);
    if (address && !address->is_loopback()) texts.push_back(address->text());
  }
  return texts;
}

}  // namespace baleen
