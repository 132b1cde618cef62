#pragma once

// What the tests of networks share. Everything is on loopback.

#include <condition_variable>
#include <deque>
#include <future>
#include <mutex>

#include "comm/network.h"
#include "comm/socket.h"
#include "core/error.h"

namespace baleen {

// Only a fault can use it up.
inline constexpr std::chrono::seconds kPatience{60};

// A port that node 0 can listen on, and that the kernel gives to nobody else while this lives.
class ReservedPort {
 public:
  ReservedPort();
  int number() const { return number_; }
  Rendezvous rendezvous(int nodes, int node) const;

 private:
  Descriptor socket_;
  int number_ = 0;
};

using Networks = std::vector<std::unique_ptr<Network>>;
using Joining = std::future<std::unique_ptr<Network>>;

Joining join(const Rendezvous& rendezvous);
// All in this process.
Networks connect_all(const ReservedPort& port, int nodes);
// What the attempt throws, or nothing.
std::string error_of(Joining joining);

// Sets an environment variable for a test. No other thread may be running.
class Variable {
 public:
  Variable(const char* name, const char* value);
  Variable(const Variable&) = delete;
  Variable& operator=(const Variable&) = delete;
  ~Variable();

 private:
  const char* name_;
};

// What other threads have heard, in order.
class Lines {
 public:
  void add(std::string line);
  // Throws Error if none comes.
  std::string next();
  // Skips to one that holds `part`.
  void await(std::string_view part);
  bool empty();

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::string> lines_;
};

inline Network::Bytes as_bytes(std::string_view text) { return std::as_bytes(std::span(text)); }
inline std::string_view as_text(Network::Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}
// No two stretches of it are alike.
std::string noise(size_t bytes, uint64_t seed);

// Adds "FROM:HEAD:BODY" for each message, and "lost NODE: WHY".
void record(Network& network, Topic topic, Lines& lines);
void record_losses(Network& network, Lines& lines);

}  // namespace baleen
