#include "server/call.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <random>

#include "server/request_limits.h"

namespace baleen {
namespace {

constexpr size_t kLoggedBytes = 100;  // of a method or a path
// Not sent: it is what proxies log for a client that left before its answer.
constexpr int kClientLeftStatus = 499;

std::string request_id(const http::Request& request) {
  if (const std::string_view given = request.header("x-request-id"); is_request_id(given)) {
    return std::string(given);
  }
  std::random_device device;
  return fmt::format("{:08x}{:08x}{:08x}{:08x}", device(), device(), device(), device());
}

}  // namespace

bool is_request_id(std::string_view id) {
  return !id.empty() && id.size() <= kMaxRequestIdBytes &&
         std::ranges::all_of(id, [](char c) { return c >= ' ' && c <= '~'; });
}

double milliseconds(http::Clock::duration span) {
  return std::round(std::chrono::duration<double, std::milli>(span).count() * 100) / 100;
}

RequestRecord::RequestRecord(const http::Request& request, Log log, bool routine)
    : log_(std::move(log)),
      id_(request_id(request)),
      method_(request.method.substr(0, kLoggedBytes)),
      path_(request.path.substr(0, kLoggedBytes)),
      arrived_(request.arrived),
      routine_(routine) {}

http::Response RequestRecord::with_id(http::Response response) const {
  response.headers.emplace_back("x-request-id", id_);
  return response;
}

void RequestRecord::log(int status, std::string_view outcome, std::vector<LogField> details) const {
  std::vector<LogField> fields = {{"id", id_},
                                  {"method", method_},
                                  {"path", path_},
                                  {"status", int64_t{status}},
                                  {"outcome", std::string(outcome)}};
  std::ranges::move(details, std::back_inserter(fields));
  fields.push_back({"total_ms", milliseconds(http::Clock::now() - arrived_)});
  const LogLevel usual = routine_ ? LogLevel::kDebug : LogLevel::kInfo;
  log_.write(outcome == "error"             ? LogLevel::kError
             : outcome == "hand_off_failed" ? LogLevel::kWarning
                                            : usual,
             "request", fields);
}

void RequestRecord::log_error(int status, const ApiError& error, std::vector<LogField> details) const {
  if (!error.param.empty()) details.push_back({"param", error.param});
  if (error.status >= 500) details.push_back({"error", error.message});
  log(status,
      error.status == 500   ? "error"
      : error.status == 502 ? "hand_off_failed"
      : error.status == 503 ? "unavailable"
                            : "refused",
      std::move(details));
}

void RequestRecord::log_lost(http::ClientEvent how, bool streaming, std::vector<LogField> details) const {
  log(streaming ? 200 : kClientLeftStatus, how == http::ClientEvent::kLeft ? "client_left" : "client_stalled",
      std::move(details));
}

http::Response RequestRecord::refuse(const ApiError& error) const {
  log_error(error.status, error);
  return with_id(error_response(error));
}

void Call::answer(http::Response response) {
  record.log(response.status, "ok");
  reply.send(record.with_id(std::move(response)));
}

}  // namespace baleen
