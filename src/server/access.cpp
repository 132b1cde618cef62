#include "server/access.h"

#include <algorithm>

namespace baleen {
namespace {

// The time taken depends on the length of what was offered, and not on where it differs.
bool is_key(std::string_view offered, std::string_view key) {
  if (key.empty()) return false;
  volatile size_t difference = offered.size() ^ key.size();
  for (size_t i = 0; i < offered.size(); ++i) {
    difference = difference | static_cast<unsigned char>(offered[i] ^ key[i % key.size()]);
  }
  return difference == 0;
}

std::string_view bearer_token(const http::Request& request) {
  constexpr std::string_view kScheme = "Bearer ";
  const std::string_view value = request.header("authorization");
  if (!http::equal_ignoring_case(value.substr(0, kScheme.size()), kScheme)) return {};
  return value.substr(std::min(value.find_first_not_of(' ', kScheme.size()), value.size()));
}

// A proxy on this host, or a web page in a browser on it, connects from loopback on someone else's behalf.
bool is_local_client(const http::Request& request) {
  const auto has = [&](std::string_view name) { return !request.header(name).empty(); };
  const bool from_page =
      has("origin") || (has("sec-fetch-site") && request.header("sec-fetch-site") != "none");
  return request.from_loopback && !from_page && !has("forwarded") && !has("x-forwarded-for");
}

}  // namespace

Keys checked_keys(const std::vector<std::string>& user, const std::string& admin) {
  for (const std::string& key : user) {
    require(!key.empty(), "--api-key is empty; give a key, or leave the flag out to ask for none");
    require(key != admin, "--admin-api-key must differ from --api-key");
  }
  return {user, admin};
}

std::optional<ApiError> check_access(const http::Request& request, Access access, const Keys& keys) {
  if (access == Access::kOpen) return std::nullopt;
  const std::string_view offered = bearer_token(request);
  const bool is_admin = is_key(offered, keys.admin);
  const bool is_user =
      std::ranges::count_if(keys.user, [&](const auto& key) { return is_key(offered, key); }) > 0;
  if (is_admin) return std::nullopt;

  if (access == Access::kAdmin && !keys.admin.empty()) {
    return ApiError{is_user ? 403 : 401, "this route needs the admin key: send `Authorization: Bearer KEY`"};
  }
  if (!keys.user.empty() && !is_user) {
    return ApiError{401, "the API key is missing or wrong: send `Authorization: Bearer KEY`"};
  }
  if (access == Access::kAdmin && !is_local_client(request)) {
    return ApiError{403,
                    "this route is for direct loopback clients unless the server has an --admin-api-key"};
  }
  return std::nullopt;
}

}  // namespace baleen
