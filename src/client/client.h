#pragma once

// A client of any server with the OpenAI API. One thread carries all its requests.

#include <chrono>
#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>

namespace baleen::client {

using Clock = std::chrono::steady_clock;
using Json = nlohmann::ordered_json;

struct Endpoint {
  std::string url = "http://127.0.0.1:8000";  // may end in /v1, or in a route under that
  std::string model;                          // or empty, for the first that the server lists
  std::string api_key;
  double timeout_seconds = 1800;  // of one request, or 0 for none
  bool insecure = false;          // any certificate will do
  bool direct = false;            // whatever proxy the environment names, as for loopback
};

struct Call {
  std::string path;  // from the server's root
  std::string body;  // empty for a GET
  // Makes it a stream, and gets each event but the closing one. What it throws as Error fails the call.
  std::function<void(const Json& event, Clock::time_point arrived)> on_event;
};

struct Reply {
  int status = 0;
  std::string body;   // unless it was streamed
  std::string error;  // empty if the whole answer came, with status 200
  bool timed_out = false;
  Clock::time_point sent;
  Clock::time_point ended;

  // Null unless it is JSON within the limit on nesting.
  Json json() const;
};

// Calls are numbered from 0, and start in that order.
struct Traffic {
  int count = 1;
  int concurrency = 1;
  std::function<Call(int)> make;
  std::function<void(int, Reply&)> take;
  std::function<double(int)> due;  // seconds from the start; by default at once
  std::function<bool()> stop;      // is asked several times a second, and drops all that is under way
};

class Client {
 public:
  using Note = std::function<void(const std::string&)>;

  // Waits up to `patience_seconds` for the server to be ready, and learns its model. Throws Error.
  explicit Client(Endpoint endpoint, double patience_seconds = 0, const Note& note = {});

  const Endpoint& endpoint() const { return endpoint_; }
  const std::string& url() const { return endpoint_.url; }  // the root
  const std::string& model() const { return endpoint_.model; }

  void run(const Traffic& traffic) const;
  Reply send(const Call& call) const;

 private:
  std::optional<std::string> why_not_ready();

  Endpoint endpoint_;
};

// To a server that need not be ready, and whose URL is its root.
Reply send_one(const Endpoint& endpoint, const Call& call);

// Null if it is malformed, or nested over 64 deep.
Json parse_json(std::string_view text);
// What is at a JSON pointer, or null; and the same as a string, or else an empty one.
const Json& value_at(const Json& json, const char* pointer);
std::string text_at(const Json& json, const char* pointer);

inline double seconds_in(Clock::duration span) { return std::chrono::duration<double>(span).count(); }

}  // namespace baleen::client
