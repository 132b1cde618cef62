#pragma once

// The hosts that a request may send this server to. Only the operator's names are looked up, never a
// request's.

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace baleen {

// An IPv4 address is the same however it was written, as in "::ffff:10.0.0.1".
class IpAddress {
 public:
  // Takes four decimal numbers, IPv6 with or without brackets, and "localhost". It takes none of the other
  // spellings that resolvers do, such as "127.1" and "0x7f000001", and no zone.
  static std::optional<IpAddress> parse(std::string_view text);

  bool is_v4() const;
  bool is_wildcard() const;
  bool is_loopback() const;
  // Where a connection to this address goes: for a wildcard, that is loopback.
  IpAddress destination() const;
  // With all but the first `bits` cleared. They are counted as in IPv6, so an IPv4 address has 96 in front.
  IpAddress prefix(int bits) const;
  std::string text() const;

  bool operator==(const IpAddress&) const = default;

 private:
  std::array<uint8_t, 16> bytes_{};
};

// A name's IPv4 addresses, or else its others. Nothing if the resolver does not answer. It can take seconds.
std::optional<std::vector<IpAddress>> look_up(const std::string& name);
using NameLookup = std::function<std::optional<std::vector<IpAddress>>(const std::string&)>;

class AllowedPeers {
 public:
  // Each entry is an address, a range such as "10.0.0.0/8", a DNS name, or "localhost" for all of loopback. A
  // range holds addresses of its own family only. Throws Error.
  explicit AllowedPeers(const std::vector<std::string>& entries, NameLookup lookup = look_up);
  AllowedPeers() : AllowedPeers({std::string("localhost")}) {}

  // From any thread. It may wait for the resolver: names are looked up again when they are old, or do not
  // match.
  bool allows(const IpAddress& address) const;
  bool only_loopback() const;
  std::string text() const;

 private:
  struct Range {
    IpAddress first;
    int bits = 0;
  };

  class Names;

  static Range parse_range(std::string_view entry);

  std::vector<Range> ranges_;
  std::vector<std::string> names_;
  std::shared_ptr<Names> named_;
};

// The addresses at which other machines may reach a server that listens at `host`, if that is a wildcard.
std::vector<std::string> outward_addresses(std::string_view host);

}  // namespace baleen
