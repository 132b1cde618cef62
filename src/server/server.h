#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "http/limits.h"
#include "http/tls.h"
#include "server/log.h"
#include "server/served_model.h"

namespace baleen {

struct ServerOptions {
  std::string host = "127.0.0.1";
  uint16_t port = 8000;               // 0 takes any free one
  std::vector<std::string> api_keys;  // any of them will do; with none, no key is asked for
  std::string admin_api_key;          // for routes that change the server; if empty, loopback clients may
  std::chrono::milliseconds drain_time = std::chrono::seconds(30);
  // How long /health tells of a failed engine before `run` ends.
  std::chrono::milliseconds failure_time = std::chrono::seconds(3);
  bool handle_signals = true;  // during `run`, SIGTERM and SIGINT call `stop`
  http::Limits limits;
  http::Certificate certificate;
};

// The HTTP API of docs/api.md over one model.
class Server {
 public:
  // Listens at once, so that a port in use is an Error before any weight is read. Until `run`, every request
  // but those for /live and the dashboard is answered 503.
  Server(ServerOptions options, Log log);
  ~Server();

  uint16_t port() const;
  std::string url() const;  // "http://127.0.0.1:8000"

  // For /live, until `run`. From any thread.
  void report_loading(size_t loaded_bytes, size_t total_bytes);

  // Logs the address and "Application startup complete.", and serves until stopped. Throws Error if the
  // engine fails. Call it once; when it returns, the port is closed and nothing refers to `model`.
  void run(const ServedModel& model);

  // From any thread. The first call drains: new requests are refused, and those under way get `drain_time`
  // to finish. The second ends them at once. Another node's asking to stop drains too, and is not counted.
  void stop();

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace baleen
