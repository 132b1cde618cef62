#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "http/message.h"

namespace baleen {

// A server's part in one request's hand-off.
enum class Role : uint8_t { kPrefill, kDecode };

// What a request has besides its body. A router fixes these, so that any server gives the same answer.
struct Ticket {
  std::string id;
  uint64_t seed = 0;  // for a request that has none of its own
  int64_t created = 0;
  bool resumable = false;  // a stream says which tokens each event stands for
  std::optional<Role> role;
  std::string own_address;  // by which the client reached this server
};

// `seed` is the server's own draw. Throws BadRequest for an x-baleen header that is malformed.
Ticket read_ticket(const http::Request& request, std::string id, uint64_t seed);

}  // namespace baleen
