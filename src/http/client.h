#pragma once

// An HTTP/1.1 client that runs on a Server's thread, so that a proxy passes bytes on with no lock and no hop.
// Everything here is made, used and destroyed on that thread, and must be gone before the server closes. No
// callback is made from within a call, and any of these objects may be destroyed from within a callback.

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "http/message.h"
#include "http/tls.h"
#include "http/url.h"

namespace baleen::http {

class Server;
class Link;
struct Pool;

struct Outgoing {
  std::string method = "GET";
  std::string path;
  Headers headers;
  // The body is these two together. The first can be large, and go to several servers without a copy.
  std::shared_ptr<const std::string> body;
  std::string body_end;
};

// What one read brought. The last has `complete` or `failure`.
struct Arrival {
  std::optional<Response> head;  // once, and without a body
  std::string_view bytes;        // of the body, valid during the call
  bool complete = false;
  std::optional<std::string> failure;  // of the connection, after `bytes`
};

// A request under way. Dropping it unfinished closes its connection, which is how HTTP cancels.
class Exchange {
 public:
  using Listener = std::function<void(Arrival&)>;

  explicit Exchange(std::shared_ptr<Link> link);
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;
  ~Exchange();

  // While it is paused nothing is read, so the server's writes back up.
  void pause();
  void resume();
  // Whether its connection carried an earlier request, and so leads to the same process as that did.
  bool is_reused() const { return number_ > 1; }

 private:
  std::shared_ptr<Link> link_;
  uint64_t number_;  // among the connection's requests
};

// The connections to one server. Those that fall idle are kept for later requests.
class Origin {
 public:
  // An https URL needs `tls`. `on_hang_up` is called when the server closes an idle one.
  Origin(Server& server, Url url, TlsContext tls = {}, std::function<void()> on_hang_up = {});
  Origin(const Origin&) = delete;
  Origin& operator=(const Origin&) = delete;
  ~Origin();

  // Connecting has a time limit. The wait for an answer is the caller's to bound.
  std::unique_ptr<Exchange> send(Outgoing request, Exchange::Listener listener);
  // Closes every connection, and fails the requests on them for this reason.
  void cut(const std::string& why);

  // New connections go to this numeric address, whatever the name stands for.
  void pin(std::string address);
  // The numeric address that the latest connection reached, or empty.
  const std::string& address() const;
  // When anything last arrived from it.
  Clock::time_point last_heard() const;

 private:
  std::shared_ptr<Pool> pool_;
};

class Timer {
 public:
  explicit Timer(Server& server);
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;
  ~Timer();

  // Replaces whatever it was set to do.
  void set(Clock::duration delay, std::function<void()> action);

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace baleen::http
