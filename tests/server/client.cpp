#include "server/client.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <cstring>
#include <sstream>
#include <thread>
#include <utility>

#include "core/error.h"

namespace baleen {
namespace {

constexpr int kPatienceSeconds = 120;

// Removes the first whole event, and returns its data.
std::optional<std::string> take_event(std::string_view& text) {
  const size_t end = text.find("\n\n");
  if (end == std::string_view::npos) return std::nullopt;
  const std::string_view event = text.substr(0, end);
  require(event.starts_with("data: ") && event.find('\n') == std::string_view::npos, "a bad event: {}",
          event);
  text.remove_prefix(end + 2);
  return std::string(event.substr(6));
}

}  // namespace

std::vector<Json> Answer::events() const {
  std::vector<Json> chunks;
  std::string_view rest = body;
  for (auto data = take_event(rest); data != "[DONE]"; data = take_event(rest)) {
    require(data.has_value(), "the stream does not end in [DONE]: {}", body);
    chunks.push_back(Json::parse(*data));
  }
  require(rest.empty(), "the stream goes on after [DONE]");
  return chunks;
}

double Answer::metric(std::string_view name, std::string_view label) const {
  std::vector<double> found;
  std::istringstream lines(body);
  for (std::string line; std::getline(lines, line);) {
    if (line.substr(0, line.find_first_of("{ ")) == name && line.find(label) != std::string::npos) {
      found.push_back(std::stod(line.substr(line.rfind(' '))));
    }
  }
  require(found.size() == 1, "{} series match {} {}", found.size(), name, label);
  return found.front();
}

std::string http_request(std::string_view method, std::string_view path, std::string_view body,
                         std::string_view headers) {
  return fmt::format("{} {} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n{}\r\n{}", method, path,
                     body.size(), headers, body);
}

Client::Client(uint16_t port) : socket_(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  const timeval patience{.tv_sec = kPatienceSeconds};
  const int on = 1;
  setsockopt(socket_, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
  setsockopt(socket_, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
  setsockopt(socket_, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  const sockaddr_in address{
      .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  if (connect(socket_, reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    const int error = errno;
    close(socket_);
    fail("cannot connect to port {}: {}", port, std::strerror(error));
  }
}

Client::~Client() { close(socket_); }

void Client::send(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t sent = ::send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) fail("cannot send: {}", std::strerror(errno));
    if (sent > 0) bytes.remove_prefix(static_cast<size_t>(sent));
  }
}

void Client::finish_sending() { shutdown(socket_, SHUT_WR); }

bool Client::fill() {
  std::array<char, 16384> buffer;
  const ssize_t count = recv(socket_, buffer.data(), buffer.size(), 0);
  if (count < 0 && errno != EINTR) fail("cannot receive: {}", std::strerror(errno));
  if (count > 0) input_.append(buffer.data(), static_cast<size_t>(count));
  return count != 0;
}

std::string Client::take(size_t bytes) {
  while (input_.size() < bytes) require(fill(), "the connection closed inside an answer");
  std::string taken = input_.substr(0, bytes);
  input_.erase(0, bytes);
  return taken;
}

std::string Client::take_line() {
  while (input_.find("\r\n") == std::string::npos) require(fill(), "the connection closed inside a line");
  std::string line = take(input_.find("\r\n"));
  take(2);
  return line;
}

std::optional<std::string> Client::take_chunk() {
  const size_t size = std::stoul(take_line(), nullptr, 16);
  std::string chunk = take(size);
  require(take_line().empty(), "a chunk is longer than it says");
  return size > 0 ? std::optional(std::move(chunk)) : std::nullopt;
}

Answer Client::receive_head() {
  const std::string status = take_line();
  require(status.starts_with("HTTP/1.1 "), "not a status line: {}", status);
  Answer answer{.status = std::stoi(status.substr(9))};
  for (std::string line = take_line(); !line.empty(); line = take_line()) {
    std::string name = line.substr(0, line.find(": "));
    std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
    answer.headers[name] = line.substr(name.size() + 2);
  }
  return answer;
}

Answer Client::receive_body(Answer answer) {
  if (answer.headers.contains("content-length")) {
    answer.body = take(std::stoul(answer.headers["content-length"]));
  } else if (answer.headers.contains("transfer-encoding")) {
    while (const auto chunk = take_chunk()) answer.body += *chunk;
  } else {
    answer.body = receive_rest();
  }
  return answer;
}

std::optional<std::string> Client::receive_event() {
  for (;;) {
    std::string_view rest = events_;
    if (auto data = take_event(rest)) {
      events_.erase(0, events_.size() - rest.size());
      return data;
    }
    const auto chunk = take_chunk();
    if (!chunk) return std::nullopt;
    events_ += *chunk;
  }
}

std::string Client::receive_rest() {
  while (fill()) {
  }
  return std::exchange(input_, {});
}

Answer Client::get(std::string_view path, std::string_view headers) {
  send(http_request("GET", path, {}, headers));
  return receive();
}

Answer Client::post(std::string_view path, std::string_view body, std::string_view headers) {
  begin_post(path, body, headers);
  return receive();
}

void Client::begin_post(std::string_view path, std::string_view body, std::string_view headers) {
  send(http_request("POST", path, body, headers));
}

bool eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(kPatienceSeconds / 2);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return true;
}

std::string merged(std::string_view base, std::string_view changes) {
  Json json = Json::parse(base);
  json.update(Json::parse(changes));
  return json.dump();
}

}  // namespace baleen
