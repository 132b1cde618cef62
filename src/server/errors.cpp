#include "server/errors.h"

#include "request/service.h"
#include "server/json_writer.h"

namespace baleen {
namespace {

constexpr size_t kMaxMessageBytes = 2000;

std::string_view error_type(int status) {
  switch (status) {
    case 401:
      return "authentication_error";
    case 403:
      return "permission_error";
    case 404:
      return "not_found_error";
    case 429:
      return "rate_limit_error";
    default:
      return status < 500 ? "invalid_request_error" : "server_error";
  }
}

}  // namespace

ApiError current_api_error() {
  try {
    throw;
  } catch (const BadRequest& error) {
    return {400, error.what(), error.param()};
  } catch (const UnknownModel& error) {
    return {404, error.what(), "model"};
  } catch (const Conflict& error) {
    return {409, error.what()};
  } catch (const QueueFull& error) {
    return {429, error.what()};
  } catch (const Unavailable& error) {
    return {503, error.what()};
  } catch (const std::exception& error) {
    return {500, error.what()};
  }
}

std::string error_json(const ApiError& error) {
  JsonWriter out;
  out.begin_object().key("error").begin_object();
  out.field("message", std::string_view(error.message).substr(0, kMaxMessageBytes));
  out.field("type", error_type(error.status));
  out.field("param", error.param.empty() ? std::nullopt : std::optional(error.param));
  error.code.empty() ? out.field("code", error.status) : out.field("code", error.code);
  return out.end_object().end_object().take();
}

http::Response error_response(const ApiError& error) {
  http::Response response = json_response(error_json(error));
  response.status = error.status;
  if (error.status == 401) response.headers.emplace_back("www-authenticate", "Bearer");
  if (error.status == 429 || error.status == 503) response.headers.emplace_back("retry-after", "1");
  // So that a client's next try goes through its load balancer again.
  response.close = error.status == 503;
  return response;
}

}  // namespace baleen
