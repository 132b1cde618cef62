#pragma once

#include <optional>

#include "http/message.h"

namespace baleen {

// The page at / and its parts, if the request is for one. They hold no data, and so need no key.
std::optional<http::Response> dashboard_file(const http::Request& head);

}  // namespace baleen
