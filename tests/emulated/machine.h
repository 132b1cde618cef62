#pragma once

// Runs a kernel on the calling thread: a block at a time, with a fibre for each of its threads. A fibre runs
// until it needs others, so lanes are as far out of step as the source allows.
//
// It shows indices, layouts and arithmetic. It cannot show the memory model, the compiler or the runtime.

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>

#include "backend/cuda/amd/api.h"

namespace baleen::emulated {

inline constexpr int kLanes = 64;
inline constexpr int kSharedBytes = 64 * 1024;

using Body = std::function<void()>;
// Copies a launch's parameters.
using Binder = std::function<Body(void** params)>;

// Returns the kernel's handle, which points to its binder.
const void* register_kernel(const void* address, Binder binder);

// Aborts if threads wait for each other in vain, or write past their dynamic shared memory.
void run_kernel(const Body& body, dim3 grid, dim3 block, size_t shared_bytes);

struct Position {
  dim3 thread;
  dim3 block;
  dim3 block_size;
  dim3 grid_size;
  int lane;
};
const Position& position();

// A lane's part in an instruction of several.
struct Share {
  uint64_t a = 0;
  uint64_t b = 0;
  void* result = nullptr;
};
using Shares = std::array<const Share*, kLanes>;  // null for a lane that takes no part

// Waits for the other `lanes` of this wavefront that have not ended. Then `instruction` runs once.
void join_lanes(uint64_t lanes, const Share& share, void (*instruction)(const Shares&));
void join_block();

}  // namespace baleen::emulated
