#pragma once

#include <memory>
#include <string>

#include "http/client.h"
#include "router/options.h"
#include "router/prefixes.h"
#include "server/log.h"

namespace baleen::router {

// What all of a router's parts share. They run on the network's thread.
struct Setting {
  http::Server& network;
  const Options& options;
  const Log& log;
  http::TlsContext tls;
};

// One server in one duty, and the checks of its health. They have a connection to themselves, which shows at
// once that the process has ended, and by being new that the server must be asked again who it is.
class Upstream {
 public:
  // From /version.
  struct Identity {
    std::string numerics;  // empty if it is not baleen, whose streams then cannot be resumed
    int bootstrap_port = 0;
  };

  struct Counts {
    int in_progress = 0;
    int64_t requests = 0;
    int64_t failures = 0;
  };

  Upstream(const Setting& setting, Member member);

  const Member& member() const { return member_; }
  std::string name() const;  // "the decode server at http://..."
  bool is_up() const { return fault_.empty(); }
  const char* state() const { return is_draining() ? "draining" : is_up() ? "up" : "down"; }
  const std::string& fault() const { return fault_; }
  const Identity& identity() const { return identity_; }
  const std::string& address() const { return checks_.address(); }

  // One that is only a name is not called before this.
  void pin(const std::string& address);

  // Adds the servers' key, unless the request has its own.
  std::unique_ptr<http::Exchange> send(http::Outgoing request, http::Exchange::Listener listener);
  // A request's connection has failed. It gets no more until it has passed a check, which starts at once.
  void suspect(const std::string& why);

  // What it still has after the time is cut off, and so goes to other servers.
  void drain(std::chrono::milliseconds time);
  void take_back() { deadline_.reset(); }
  bool is_draining() const { return deadline_.has_value(); }

  // The fleet's.
  Counts counts;
  Prefixes prefixes;
  uint64_t last_chosen = 0;

 private:
  void ask(const char* path, void (Upstream::*answered)(const http::Response&));
  void check();
  void on_health(const http::Response& answer);
  void on_version(const http::Response& answer);
  void on_silence();
  void conclude(std::string fault);
  void set_fault(std::string fault);

  const Setting setting_;
  Member member_;
  std::string fault_;
  Identity identity_;
  bool identified_ = false;
  http::Origin requests_;
  http::Origin checks_;
  http::Timer timer_;
  std::optional<http::Timer> deadline_;
  std::unique_ptr<http::Exchange> check_;  // while one is under way
  http::Response answer_;
};

}  // namespace baleen::router
