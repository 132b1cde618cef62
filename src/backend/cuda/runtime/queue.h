#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <type_traits>
#include <unordered_map>
#include <utility>

#include "backend/cuda/runtime/status.h"

namespace baleen::cuda {

inline constexpr int kWarp = 32;  // on AMD, half of a wavefront
inline constexpr uint32_t kAllLanes = 0xFFFFFFFF;
inline constexpr int kWarpgroup = 128;
inline constexpr size_t kMaxSharedBytes = 227 * 1024;  // of one block on Hopper

struct LaunchShape {
  dim3 grid;
  dim3 block;
  size_t shared_bytes = 0;
  dim3 cluster = {1, 1, 1};
};

using OwnedStream = Owned<cudaStream_t, cudaStreamDestroy>;

// A CUDA stream, and the one way to put a kernel on it, under capture too.
//
// From Hopper on, every launch is a programmatic dependent launch: a kernel may start while those before it
// still run. So every kernel must call wait_for_earlier_kernels() (ptx/dependency.cuh) before it reads
// anything but weights, before it writes anything, and before it ends.
//
// The calling thread must have named the queue's GPU (use_gpu, in device.h).
class Queue {
 public:
  explicit Queue(int gpu);  // on all its multiprocessors
  Queue(int gpu, OwnedStream stream, int sm_count);
  ~Queue() { cudaStreamSynchronize(handle()); }

  // From now on work goes on another library's stream. That library may have just written what a kernel
  // takes for weights, so the next one starts only when all before it have ended.
  void borrow(cudaStream_t stream) {
    borrowed_ = stream;
    may_start_early_ = false;
  }

  cudaStream_t handle() const { return borrowed_.value_or(stream_.get()); }
  int sm_count() const { return sm_count_; }
  size_t shared_bytes() const { return shared_bytes_; }  // the most for one block
  uint64_t launches() const { return launches_; }

  void wait() const { check(cudaStreamSynchronize(handle()), "running work on the GPU"); }

  // An empty grid launches nothing. `name` appears in errors.
  template <class... Params>
  void launch(const char* name, void (*kernel)(Params...), const LaunchShape& shape,
              const std::type_identity_t<Params>&... params) {
    const void* pointers[] = {&params..., nullptr};
    launch_untyped(name, handle_of(kernel), shape, pointers);
  }

 private:
  void launch_untyped(const char* name, const void* kernel, const LaunchShape& shape, const void** params);

  OwnedStream stream_;
  std::optional<cudaStream_t> borrowed_;
  bool may_start_early_ = true;
  int sm_count_ = 0;
  size_t shared_bytes_ = 0;
  uint64_t launches_ = 0;
  std::unordered_map<const void*, bool> overlaps_;  // the loaded kernels, and whether each may start early
};

}  // namespace baleen::cuda
