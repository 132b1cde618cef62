#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "http/url.h"
#include "server/peers.h"

namespace baleen::router {

// What the router asks of a server. A worker answers whole requests by itself.
enum class Duty : uint8_t { kPrefill, kDecode, kWorker };

constexpr std::string_view name_of(Duty duty) {
  return duty == Duty::kPrefill ? "prefill" : duty == Duty::kDecode ? "decode" : "worker";
}

struct Member {
  Duty duty = Duty::kWorker;
  http::Url url;
  std::string address;  // which of a name's addresses it is, once that is known

  bool operator==(const Member&) const = default;
};

inline bool is_name(const http::Url& url) { return !IpAddress::parse(url.host); }

inline constexpr int kMostDrainSeconds = 86400;

struct Options {
  std::vector<Member> members;
  std::string server_api_key;  // sent to the servers; if empty, the first of the router's own is
  std::chrono::milliseconds health_interval = std::chrono::seconds(1);
  // A server that has been silent for this long is frozen, and its requests go to others.
  std::chrono::milliseconds health_timeout = std::chrono::seconds(10);
  std::chrono::milliseconds retry_timeout = std::chrono::seconds(10);  // for a request to find a server
  std::chrono::milliseconds drain_time = std::chrono::minutes(10);     // of a server
  std::string authorities_file;  // by which servers' certificates are trusted
  std::chrono::milliseconds lookup_interval = std::chrono::seconds(10);
  NameLookup lookup = look_up;
};

}  // namespace baleen::router
