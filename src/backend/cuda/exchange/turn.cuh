#pragma once

#include <bit>

#include "backend/cuda/exchange/launches.h"
#include "backend/cuda/target/device.cuh"

namespace baleen::cuda {

__device__ __forceinline__ uint64_t make_fault(const Turn& turn, Fault::Kind kind, int culprit,
                                               int expert = -1) {
  return std::bit_cast<uint64_t>(Fault{kind, turn.layer, static_cast<int16_t>(turn.rank),
                                       static_cast<int16_t>(culprit), static_cast<int16_t>(expert)});
}

// The first to be recorded stays.
__device__ __forceinline__ void record_fault(const Turn& turn, uint64_t fault) {
  atomicCAS(reinterpret_cast<unsigned long long*>(turn.fault), 0, fault);
}

// A Turn as a running kernel sees it. Making one waits for the earlier kernels.
class Now {
 public:
  __device__ explicit Now(const Turn& turn) : turn_(turn) {
    wait_for_earlier_kernels();
    stamp_ = make_stamp(*turn.step, turn.index);
    fault_ = *reinterpret_cast<const uint64_t*>(turn.fault);
  }

  __device__ uint64_t stamp() const { return stamp_; }
  __device__ int rank() const { return turn_.rank; }
  // Where this rank sends a pick of one of its rows; -1 for padding.
  __device__ int slot_of(const Routing& routing, int row, int expert) const {
    return expert < 0 ? -1 : routing.placement.slot(expert, step_of(stamp_), turn_.rank, row);
  }
  __device__ bool checksums() const { return turn_.checksums; }

  // The rank's fault when this thread began, or zero.
  __device__ uint64_t fault() const { return fault_; }
  // One answer for the whole block, although another block may be recording a fault just now.
  __device__ bool faulted() const { return __syncthreads_or(fault_ != 0) != 0; }

  __device__ void report(Fault::Kind kind, int culprit, int expert = -1) const {
    record_fault(turn_, make_fault(turn_, kind, culprit, expert));
  }

 private:
  const Turn& turn_;
  uint64_t stamp_;
  uint64_t fault_;
};

__device__ __forceinline__ bool within(int index, int count) {
  return static_cast<unsigned>(index) < static_cast<unsigned>(count);
}

// How many of a mask's bits lie below this one.
__device__ __forceinline__ int bits_below(uint32_t mask, int bit) { return __popc(mask & ((1U << bit) - 1)); }
__device__ __forceinline__ int first_bit(uint32_t mask) { return __ffs(static_cast<int>(mask)) - 1; }

}  // namespace baleen::cuda
