#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core/layout.h"

namespace baleen::turns {

struct Patience {
  std::chrono::nanoseconds timeout = std::chrono::minutes(5);
  const uint32_t* stop = nullptr;  // ends a wait when it is not zero

  bool stopped() const;
};

// Where the threads of the ranks on one device wait for each other.
class Barriers {
 public:
  explicit Barriers(Range ranks) : ranks_(ranks), given_up_(ranks.count) {}

  // Both wait until the others have called as often as `rank`, and return those that have not. The first is
  // for the members of `party` that are here. A rank that has outlasted a timeout is not waited for again
  // until it comes back.
  std::vector<int> meet(int rank, Range party, const Patience& patience);
  std::vector<int> meet_all(int rank, const Patience& patience) { return meet(rank, kAll, patience); }

  // Makes all waits throw Error, now and for good. The first reason stays.
  void abandon(const std::string& reason);
  void throw_if_abandoned();

 private:
  static constexpr Range kAll = {-1, Layout::kMaxRanks + 1};  // and no await's party

  Range ranks_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<std::pair<int, int>, std::vector<uint64_t>> arrivals_;  // by party, then rank
  std::vector<bool> given_up_;
  std::optional<std::string> abandoned_;
};

}  // namespace baleen::turns
