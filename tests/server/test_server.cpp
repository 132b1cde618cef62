#include "server/test_server.h"

#include <algorithm>

namespace baleen {

ServerTest::~ServerTest() {
  if (!running_.valid()) return;
  server_->stop();
  server_->stop();
  running_.wait();
}

Server& ServerTest::server() {
  const auto keep = [this](std::string_view line) {
    const std::lock_guard lock(mutex_);
    lines_.emplace_back(line);
  };
  if (!server_) server_.emplace(options, Log({.json = true, .sink = keep}));
  return *server_;
}

uint16_t ServerTest::port() {
  if (!std::exchange(started_, true)) {
    running_ = std::async(std::launch::async, &Server::run, &server(), std::cref(model.served));
    const auto is_ready = [](const std::string& line) {
      return Json::parse(line)["message"] == "Application startup complete.";
    };
    require(eventually([&] { return std::ranges::any_of(log_lines(), is_ready); }),
            "the server did not start");
  }
  return server().port();
}

Answer ServerTest::get(std::string_view path, std::string_view headers) {
  return Client(port()).get(path, headers);
}

Answer ServerTest::post(std::string_view path, std::string_view body, std::string_view headers) {
  return Client(port()).post(path, body, headers);
}

size_t ServerTest::begin(Client& client, std::string_view path, std::string_view body,
                         std::string_view headers) {
  engine.hold();
  const size_t number = engine.submitted();
  client.begin_post(path, body, headers);
  require(eventually([&] { return engine.submitted() > number; }), "the request did not reach the engine");
  return number;
}

Json ServerTest::logged(std::string_view request_id) {
  Json found;
  eventually([&] {
    for (const std::string& line : log_lines()) {
      if (Json entry = Json::parse(line); entry["id"] == request_id) found = std::move(entry);
    }
    return !found.is_null();
  });
  return found;
}

std::vector<std::string> ServerTest::log_lines() {
  const std::lock_guard lock(mutex_);
  return lines_;
}

testing::AssertionResult is_error(const Answer& answer, int status, const Json& param,
                                  std::string_view words) {
  Json error = answer.json()["error"];
  const bool matches = answer.status == status && error["code"] == status && error["type"].is_string() &&
                       error.contains("param") && error["param"] == param && error["message"].is_string() &&
                       error["message"].get<std::string>().find(words) != std::string::npos;
  return testing::AssertionResult(matches) << answer.status << " " << answer.body.substr(0, 1000);
}

}  // namespace baleen
