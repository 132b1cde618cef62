#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "http/message.h"
#include "server/errors.h"

namespace baleen {

enum class Access : uint8_t { kOpen, kUser, kAdmin };

struct Keys {
  std::vector<std::string> user;
  std::string admin;
};

// Throws Error for keys that would not keep anyone out.
Keys checked_keys(const std::vector<std::string>& user, const std::string& admin);

// Why the request may not use a route of this kind, if it may not.
std::optional<ApiError> check_access(const http::Request& request, Access access, const Keys& keys);

}  // namespace baleen
