#pragma once

// A plain HTTP client for tests (target baleen_test_client). It shares no code with the server, lets a test
// send any bytes, and throws Error at an answer that is framed wrongly or does not come.

#include <cstdint>
#include <functional>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace baleen {

using Json = nlohmann::json;

struct Answer {
  int status = 0;
  std::map<std::string, std::string> headers;  // by lower-case name
  std::string body;

  Json json() const { return Json::parse(body); }
  // The chunks of a stream, which must end in [DONE].
  std::vector<Json> events() const;
  // The value of the one Prometheus series with this name whose line holds `label`.
  double metric(std::string_view name, std::string_view label = "") const;
};

// `headers` are whole lines.
std::string http_request(std::string_view method, std::string_view path, std::string_view body = {},
                         std::string_view headers = {});

// One connection to a port on loopback.
class Client {
 public:
  explicit Client(uint16_t port);
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;
  ~Client();

  void send(std::string_view bytes);
  void finish_sending();

  Answer receive() { return receive_body(receive_head()); }
  Answer receive_body(Answer answer);  // whose head has come
  // For a stream that is read piece by piece: the status and headers, then each event's data, then nothing.
  Answer receive_head();
  std::optional<std::string> receive_event();
  // Everything until the server closes the connection.
  std::string receive_rest();

  Answer get(std::string_view path, std::string_view headers = {});
  Answer post(std::string_view path, std::string_view body, std::string_view headers = {});
  void begin_post(std::string_view path, std::string_view body, std::string_view headers = {});

 private:
  bool fill();
  std::string take(size_t bytes);
  std::string take_line();
  std::optional<std::string> take_chunk();

  int socket_;
  std::string input_;
  std::string events_;
};

// Whether the condition came to hold. The wait is long enough that only a fault can use it up.
bool eventually(const std::function<bool()>& condition);

// `base` with the members of `changes` added or replaced. Both are JSON objects.
std::string merged(std::string_view base, std::string_view changes);

}  // namespace baleen
