#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <stop_token>
#include <string>
#include <string_view>

#include "checkpoint/hub.h"

namespace baleen::hub {

struct HttpRequest {
  std::string path;  // after the endpoint, already escaped
  uint64_t first_byte = 0;
  std::chrono::seconds stall_timeout{};
  std::stop_token stop;
};

struct HttpReply {
  int status = 0;
  std::string failure;    // why no whole answer came, if none did
  std::string next_page;  // the query of the listing's next page, from "?" on, if there is one

  bool ok() const { return failure.empty() && (status == 200 || status == 206); }
  bool worth_retrying() const { return !failure.empty() || status == 408 || status == 429 || status >= 500; }
};

// Takes a successful answer's body piece by piece. `partial` says that it starts at `first_byte` and not at
// 0. What it throws ends the transfer and comes out of http_get.
using BodySink = std::function<void(std::string_view piece, bool partial)>;

// Follows redirects, though never from https to http.
HttpReply http_get(const HubSettings& settings, const HttpRequest& request, const BodySink& sink);

// What went wrong, with the remedy.
std::string explain(const HubSettings& settings, const HttpReply& reply);

std::string escape_url_part(std::string_view text);

}  // namespace baleen::hub
