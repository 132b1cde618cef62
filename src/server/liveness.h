#pragma once

// GET /live, which is open, and is answered from the moment that the port is.

#include "server/errors.h"
#include "server/json_writer.h"

namespace baleen {

inline constexpr std::string_view kFailedState = "failed";

inline bool asks_for_liveness(const http::Request& head) {
  return head.method == "GET" && (head.path == "/live" || head.path == "/live/");
}

// The bytes are those of the weights, and are left out until they are known.
inline http::Response liveness(std::string_view state, size_t loaded_bytes = 0, size_t total_bytes = 0) {
  JsonWriter out;
  out.begin_object().field("state", state);
  if (total_bytes > 0) {
    out.field("loaded_bytes", loaded_bytes).field("total_bytes", total_bytes);
    out.field("progress", static_cast<double>(loaded_bytes) / static_cast<double>(total_bytes));
  }
  http::Response response = json_response(out.end_object().take());
  if (state == kFailedState) response.status = 503;
  return response;
}

}  // namespace baleen
