#pragma once

// The few parts of NCCL that a link uses. They are declared here and loaded at run time, so that neither the
// build nor a single node needs the library. AMD's RCCL has the same functions.

#include <array>
#include <climits>
#include <cstddef>

#include "backend/cuda/target/api.h"

namespace baleen::cuda {

struct Nccl {
  // Releases from 2.23 to 2.26 keep a group's job in thread-local memory, which races when it does not block.
  static constexpr int kOldestVersion = 22700;
  static constexpr int kBytes = 1;  // the element type

  enum class Result : int { kSuccess = 0, kInProgress = 7 };
  struct Communicator;
  using Id = std::array<std::byte, 128>;

  // As of release 2.18. Later ones take their defaults for what they have added.
  struct Config {
    static constexpr int kUnset = INT_MIN;

    size_t size = sizeof(Config);
    unsigned magic = 0xcafebeef;
    unsigned version = 21800;
    int blocking = kUnset;
    int cluster_blocks = kUnset;
    int fewest_blocks = kUnset;
    int most_blocks = kUnset;
    const char* network = nullptr;
    int split_shares = kUnset;
  };

  // Throws Error with the remedy. The library stays loaded.
  explicit Nccl(const char* file = kVendor.collectives);

  int version = 0;
  Result (*make_id)(Id*) = nullptr;
  Result (*join)(Communicator**, int count, Id, int index, Config*) = nullptr;
  Result (*abort)(Communicator*) = nullptr;
  Result (*read_state)(Communicator*, Result*) = nullptr;
  Result (*start_group)() = nullptr;
  Result (*end_group)() = nullptr;
  Result (*send)(const void*, size_t count, int type, int peer, Communicator*, cudaStream_t) = nullptr;
  Result (*receive)(void*, size_t count, int type, int peer, Communicator*, cudaStream_t) = nullptr;
  const char* (*meaning)(Result) = nullptr;
  const char* (*last_warning)(Communicator*) = nullptr;
};

}  // namespace baleen::cuda
