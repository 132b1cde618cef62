#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/checkpoints.h"
#include "server/client.h"

namespace baleen {

struct Launch {
  std::vector<std::string> flags;
  std::string model = "v3";           // a tiny one
  std::string config_changes = "{}";  // as JSON
  std::string device = "cpu";
  std::vector<std::string> environment;  // NAME=value, besides the test's own
  std::string program = BALEEN_BINARY;
  bool routes = false;                       // it is a router, and of the above only the flags count
  std::map<std::string, std::string> files;  // for the model's folder, by path
  std::string checkpoint;                    // a folder to serve in place of the tiny model
  bool launches = false;  // it is `baleen launch`, and only the flags and the environment count

  std::string config_json() const;
};

// The built binary, serving a tiny DeepSeek-V3 with dummy weights and the tiny tokenizer.
class ServerProcess {
 public:
  static constexpr int kContext = 32'768;

  // Returns once it is serving, or throws Error with its log.
  explicit ServerProcess(const std::vector<std::string>& flags = {});
  // Returns at once, since one node of several cannot start alone.
  struct NoWait {};
  ServerProcess(const Launch& launch, NoWait);
  ServerProcess(const ServerProcess&) = delete;
  ServerProcess& operator=(const ServerProcess&) = delete;
  ~ServerProcess();

  // Both throw Error with its log if it exits first.
  void await_line(std::string_view part);
  void await_serving();

  const std::filesystem::path& folder() const { return folder_.path(); }
  uint16_t port() const { return port_; }
  std::string url() const { return "http://127.0.0.1:" + std::to_string(port_); }
  Answer get(std::string_view path, std::string_view headers = {}) const;
  Answer post(std::string_view path, std::string_view body, std::string_view headers = {}) const;
  double metric(std::string_view name) const { return get("/metrics").metric(name); }

  // All that it has written to either stream.
  std::string log() const;
  void signal(int number) const;
  // Its exit code, or 128 plus the signal that killed it.
  int wait();

 private:
  bool has_exited();
  void kill();

  TemporaryFolder folder_;
  pid_t pid_ = 0;  // 0 once it has been waited for
  int status_ = 0;
  uint16_t port_ = 0;
};

}  // namespace baleen
