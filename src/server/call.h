#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "http/reply.h"
#include "server/errors.h"
#include "server/log.h"

namespace baleen {

// Whether a client's own id can go into a header and the log as it is.
bool is_request_id(std::string_view id);

// One request's id, and its one line in the log.
class RequestRecord {
 public:
  // `routine` requests, which monitors repeat all day, are logged at debug level.
  RequestRecord(const http::Request& request, Log log, bool routine);

  const std::string& id() const { return id_; }
  http::Clock::time_point arrived() const { return arrived_; }

  http::Response with_id(http::Response response) const;
  void log(int status, std::string_view outcome, std::vector<LogField> details = {}) const;
  // `status` is the one that was sent, which for a stream is not the error's.
  void log_error(int status, const ApiError& error, std::vector<LogField> details = {}) const;
  void log_lost(http::ClientEvent how, bool streaming, std::vector<LogField> details) const;
  // Logs the error and returns its answer.
  http::Response refuse(const ApiError& error) const;

 private:
  Log log_;
  std::string id_;
  std::string method_;
  std::string path_;
  http::Clock::time_point arrived_;
  bool routine_;
};

// To a hundredth, for the log.
double milliseconds(http::Clock::duration span);

// A request that has yet to be answered.
struct Call {
  RequestRecord record;
  http::Reply reply;

  void answer(http::Response response);
  void refuse(const ApiError& error) { reply.send(record.refuse(error)); }
};

}  // namespace baleen
