#pragma once

// Asynchronous copies between global and shared memory, and matrix moves between shared memory and registers.

#include <cuda.h>

#include <cstdint>

#include "backend/cuda/ptx/barrier.cuh"
#include "backend/cuda/target/bits.cuh"

namespace baleen::cuda {

// Addresses and sizes of bulk copies are multiples of 16. A load counts its bytes on `barrier`.
__device__ __forceinline__ void load_bulk(void* to, const void* from, uint32_t bytes, Barrier& barrier,
                                          Reuse reuse = Reuse::kNormal) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, "
      "[%3], "
      "%4;" ::"r"(shared_address(to)),
      "l"(from), "r"(bytes), "r"(barrier.address()), "l"(static_cast<uint64_t>(reuse))
      : "memory");
}

__device__ __forceinline__ void prefetch_to_l2(const void* from, uint32_t bytes,
                                               Reuse reuse = Reuse::kNormal) {
  asm volatile("cp.async.bulk.prefetch.L2.global.L2::cache_hint [%0], %1, %2;" ::"l"(from), "r"(bytes),
               "l"(static_cast<uint64_t>(reuse)));
}

__device__ __forceinline__ void prefetch_map(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}

// Coordinates are in elements, innermost first. A load counts the whole box, the part out of bounds too.
__device__ __forceinline__ void load_box(void* to, const CUtensorMap& map, int x, int y, Barrier& barrier) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], "
      "[%4];" ::"r"(shared_address(to)),
      "l"(&map), "r"(x), "r"(y), "r"(barrier.address())
      : "memory");
}

// Lands at the same place, and counts on the same barrier, in each block of the cluster whose bit is set.
__device__ __forceinline__ void multicast_box(void* to, const CUtensorMap& map, int x, int y,
                                              Barrier& barrier, uint16_t blocks) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], "
      "[%1, {%2, %3}], [%4], %5;" ::"r"(shared_address(to)),
      "l"(&map), "r"(x), "r"(y), "r"(barrier.address()), "h"(blocks)
      : "memory");
}

// The same for a map of three axes, from the start of the first and the last.
__device__ __forceinline__ void multicast_deep_box(void* to, const CUtensorMap& map, int y, Barrier& barrier,
                                                   uint16_t blocks, Reuse reuse = Reuse::kNormal) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster.L2::"
      "cache_hint "
      "[%0], [%1, {%2, %3, %2}], [%4], %5, %6;" ::"r"(shared_address(to)),
      "l"(&map), "r"(0), "r"(y), "r"(barrier.address()), "h"(blocks), "l"(static_cast<uint64_t>(reuse))
      : "memory");
}

__device__ __forceinline__ void copy_4_async(void* to, const void* from) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(shared_address(to)), "l"(from) : "memory");
}
// 16 bytes by this thread. If not `valid`, nothing is read and zeros are written.
__device__ __forceinline__ void copy_16_async(void* to, const void* from, bool valid = true) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
               "r"(valid ? 16 : 0)
               : "memory");
}
// Reads only so many, and writes zeros for the rest.
__device__ __forceinline__ void copy_up_to_16_async(void* to, const void* from, uint32_t bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
               "r"(bytes)
               : "memory");
}
__device__ __forceinline__ void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int kPending>
__device__ __forceinline__ void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// Four 8 x 8 matrices of 16-bit values. Lanes 8i to 8i + 7 name the 16-byte rows of matrix i.
__device__ __forceinline__ void load_matrices(uint32_t (&to)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(shared_address(row))
               : "memory");
}
__device__ __forceinline__ void store_matrices(void* row, const uint32_t (&from)[4]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(shared_address(row)),
               "r"(from[0]), "r"(from[1]), "r"(from[2]), "r"(from[3])
               : "memory");
}
__device__ __forceinline__ void store_matrices_transposed(void* row, const uint32_t (&from)[4]) {
  asm volatile(
      "stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(shared_address(row)),
      "r"(from[0]), "r"(from[1]), "r"(from[2]), "r"(from[3])
      : "memory");
}

}  // namespace baleen::cuda
