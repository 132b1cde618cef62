#pragma once

// Warpgroup matrix products: D[64, N] += A[64, K] * B[N, K]^T, where K is 32 bytes of operands.
//
// Thread t of the warpgroup holds N / 2 sums. Sum i is at
//   row = 16 * (t / 32) + t % 32 / 4 + 8 * (i / 2 % 2),   column = 8 * (i / 4) + 2 * (t % 4) + i % 2.
// A in registers is four pairs of BF16, laid out like eight sums.

#include <cstdint>
#include <cute/arch/mma_sm90_gmma.hpp>
#include <utility>

#include "backend/cuda/ptx/barrier.cuh"

namespace baleen::cuda {

// An operand in shared memory, in rows of 128 bytes with the 128-byte swizzle, each group of eight rows
// `stride_bytes` after the last. `leading_bytes` matters only for a transposed operand: it is the distance
// between runs of 64 columns.
__device__ __forceinline__ uint64_t describe(const void* tile, uint32_t leading_bytes = 16,
                                             uint32_t stride_bytes = 1024) {
  const uint32_t low = (shared_address(tile) & 0x3FFFF) >> 4 | (leading_bytes >> 4) << 16;
  const uint32_t high = stride_bytes >> 4 | 1U << 30;
  return uint64_t{high} << 32 | low;
}
// One of 32 bytes a row, without a swizzle. Each eight rows have their first 16 bytes, and then their second.
__device__ __forceinline__ uint64_t describe_unswizzled(const void* rows) {
  return describe(rows, 8 * 16, 8 * 32) & ~(uint64_t{1} << 62);
}
__device__ __forceinline__ uint64_t advance(uint64_t description, uint32_t bytes) {
  return (description & 0xFFFFFFFF00000000) | (static_cast<uint32_t>(description) + (bytes >> 4));
}

// Comes before the first product of a batch, after any ordinary access to its registers.
__device__ __forceinline__ void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ __forceinline__ void wgmma_commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}
template <int kPending>
__device__ __forceinline__ void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// Keeps the compiler from moving uses of `sums` across this point, as it cannot see when a product ends.
template <int kCount>
__device__ __forceinline__ void pin(float (&sums)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+f"(sums[i])::"memory");
}
template <int kCount>
__device__ __forceinline__ void pin(int32_t (&sums)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+r"(sums[i])::"memory");
}

template <int kRegisters>
__device__ __forceinline__ void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}
template <int kRegisters>
__device__ __forceinline__ void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

namespace gmma = cute::SM90::GMMA;

// CuTe's instructions by their N.
template <int kN>
struct Wgmma;
#define BALEEN_WGMMA(N)                                                                 \
  template <>                                                                           \
  struct Wgmma<N> {                                                                     \
    template <gmma::Major kB>                                                           \
    using Bf16 = gmma::MMA_64x##N##x16_F32BF16BF16_SS<gmma::Major::K, kB>;              \
    template <gmma::Major kB>                                                           \
    using Bf16FromRegisters = gmma::MMA_64x##N##x16_F32BF16BF16_RS<gmma::Major::K, kB>; \
    using Fp8 = gmma::MMA_64x##N##x32_F32E4M3E4M3_SS_TN<>;                              \
    using Int8 = gmma::MMA_64x##N##x32_S32S8S8_SS_TN;                                   \
  }
BALEEN_WGMMA(8);
BALEEN_WGMMA(16);
BALEEN_WGMMA(32);
BALEEN_WGMMA(64);
BALEEN_WGMMA(96);
BALEEN_WGMMA(128);
BALEEN_WGMMA(192);
BALEEN_WGMMA(256);
#undef BALEEN_WGMMA

template <class Instruction, class Sum, size_t... kIndex, class... Operands>
__device__ __forceinline__ void issue_wgmma(Sum* sums, bool accumulate, std::index_sequence<kIndex...>,
                                            Operands... operands) {
  Instruction::fma(operands..., sums[kIndex]..., accumulate ? gmma::ScaleOut::One : gmma::ScaleOut::Zero);
}

// N is twice the number of sums. With gmma::Major::MN, B is stored transposed: [K, N].
template <gmma::Major kB = gmma::Major::K, int kCount>
__device__ __forceinline__ void wgmma_bf16(float (&sums)[kCount], uint64_t a, uint64_t b, bool accumulate) {
  issue_wgmma<typename Wgmma<2 * kCount>::template Bf16<kB>>(sums, accumulate,
                                                             std::make_index_sequence<kCount>(), a, b);
}
template <gmma::Major kB = gmma::Major::K, int kCount>
__device__ __forceinline__ void wgmma_bf16(float (&sums)[kCount], const uint32_t (&a)[4], uint64_t b,
                                           bool accumulate) {
  issue_wgmma<typename Wgmma<2 * kCount>::template Bf16FromRegisters<kB>>(
      sums, accumulate, std::make_index_sequence<kCount>(), a[0], a[1], a[2], a[3], b);
}
template <int kCount>
__device__ __forceinline__ void wgmma_fp8(float (&sums)[kCount], uint64_t a, uint64_t b, bool accumulate) {
  issue_wgmma<typename Wgmma<2 * kCount>::Fp8>(sums, accumulate, std::make_index_sequence<kCount>(), a, b);
}
template <int kCount>
__device__ __forceinline__ void wgmma_int8(int32_t (&sums)[kCount], uint64_t a, uint64_t b) {
  issue_wgmma<typename Wgmma<2 * kCount>::Int8>(reinterpret_cast<uint32_t*>(sums), true,
                                                std::make_index_sequence<kCount>(), a, b);
}

}  // namespace baleen::cuda
