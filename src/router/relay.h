#pragma once

#include <cstdint>
#include <memory>
#include <random>
#include <unordered_set>

#include "router/fleet.h"
#include "server/call.h"

namespace baleen::router {

class Relay;

// Sees each request through to its whole answer or a clear error, with as many servers as that takes.
class Relays {
 public:
  // A request that has failed this often with no token in between may be what fails the servers.
  static constexpr int kMostTries = 6;

  struct Counts {
    int64_t answered = 0;  // also with a server's refusal
    int64_t failed = 0;
    int64_t abandoned = 0;  // by their clients
    int64_t retries = 0;
    int64_t resumed = 0;  // those retries that went on from tokens already sent
  };

  Relays(const Setting& setting, Fleet& fleet) : setting_(setting), fleet_(fleet) {}

  void start(Order order, Call call);
  void fail_all(const ApiError& error);

  size_t in_progress() const { return live_.size(); }
  const Counts& counts() const { return counts_; }

 private:
  friend class Relay;

  const Setting setting_;
  Fleet& fleet_;
  Counts counts_;
  std::random_device rooms_;  // whoever can guess a room can take its KV
  std::unordered_set<std::shared_ptr<Relay>> live_;
};

}  // namespace baleen::router
