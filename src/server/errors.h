#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "core/error.h"
#include "http/message.h"

namespace baleen {

class UnknownModel : public Error {
 public:
  using Error::Error;
};

// The request is sound, and at odds with something that is under way.
class Conflict : public Error {
 public:
  using Error::Error;
};

// An error as a client is told of it.
struct ApiError {
  int status = 500;
  std::string message;  // may quote the request, so it is never logged for a status under 500
  std::string param;    // the field at fault, or empty
  std::string code;     // in place of the status, where a router must tell this error from others
};

// Call it while handling an exception.
ApiError current_api_error();

// {"error": {message, type, param, code}}
std::string error_json(const ApiError& error);
http::Response error_response(const ApiError& error);

inline http::Response json_response(std::string json) {
  return {.content_type = "application/json", .body = std::move(json)};
}

inline http::Response event_stream_head() {
  return {.content_type = "text/event-stream; charset=utf-8",
          .headers = {{"cache-control", "no-cache"}, {"x-accel-buffering", "no"}}};
}

inline constexpr const char* kMetricsType = "text/plain; version=0.0.4; charset=utf-8";

}  // namespace baleen
