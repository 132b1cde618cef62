#pragma once

// target/matrix.cuh by ldmatrix and mma.sync, for compute capability 8.0 and later.

#include "backend/cuda/target/fragment.cuh"

namespace baleen::cuda {

#define BALEEN_LOAD_MATRICES(form, row, a, b, c, d)                                       \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(a), "=r"(b), "=r"(c), "=r"(d)                                       \
               : "r"(shared_address(row))                                                 \
               : "memory")

// One instruction's registers must be neighbours, so the two operands are loaded in different orders.
template <class At>
__device__ __forceinline__ Fragment load_left(At at) {
  Fragment fragment;
  auto& [upper, lower] = fragment.words;
#pragma unroll
  for (int i = 0; i < 4; i += 2) {
    BALEEN_LOAD_MATRICES("", at(wave_lane() % 16, i + wave_lane() / 16), upper[i], lower[i], upper[i + 1],
                         lower[i + 1]);
  }
  return fragment;
}

template <class At>
__device__ __forceinline__ Fragment load_right(At at) {
  Fragment fragment;
#pragma unroll
  for (int own = 0; own < kOwnRows; ++own) {
    auto& words = fragment.words[own];
    BALEEN_LOAD_MATRICES("", at(8 * own + wave_lane() % 8, wave_lane() / 8), words[0], words[1], words[2],
                         words[3]);
  }
  return fragment;
}

// The two orders are one here.
template <class At>
__device__ __forceinline__ Fragment load_transposed(At at, Depth /*depth*/) {
  Fragment fragment;
#pragma unroll
  for (int own = 0; own < kOwnRows; ++own) {
    auto& words = fragment.words[own];
    BALEEN_LOAD_MATRICES(".trans", at(wave_lane(), own), words[0], words[1], words[2], words[3]);
  }
  return fragment;
}

#undef BALEEN_LOAD_MATRICES

// Two instructions along K, for each eight of the right rows.
#define BALEEN_MULTIPLY_ADD(form, kind, sums, left, right)                                          \
  _Pragma("unroll") for (int i = 0; i < 4; ++i) {                                                   \
    const int k = i / 2 * 2;                                                                        \
    const int n = i % 2;                                                                            \
    asm("mma.sync.aligned." form " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
        : kind(sums.at[0][2 * n]), kind(sums.at[0][2 * n + 1]), kind(sums.at[1][2 * n]),            \
          kind(sums.at[1][2 * n + 1])                                                               \
        : "r"(left.words[0][k]), "r"(left.words[1][k]), "r"(left.words[0][k + 1]),                  \
          "r"(left.words[1][k + 1]), "r"(right.words[n][k]), "r"(right.words[n][k + 1]));           \
  }

__device__ __forceinline__ void multiply_add_bf16(Sums<>& sums, const Fragment& left, const Fragment& right){
    BALEEN_MULTIPLY_ADD("m16n8k16.row.col.f32.bf16.bf16.f32", "+f", sums, left, right)}

__device__ __forceinline__
    void multiply_add_int8(Sums<int>& sums, const Fragment& left, const Fragment& right) {
  BALEEN_MULTIPLY_ADD("m16n8k32.row.col.s32.s8.s8.s32", "+r", sums, left, right)
}

// The first or the second two of a word's codes.
#ifdef BALEEN_AMPERE
inline constexpr float kFp8SumFactor = kFp8OverF16 * kFp8OverF16;
__device__ __forceinline__ uint32_t widen_to_f16(uint32_t codes, int which) {
  return fp8_as_f16(codes >> 16 * which);
}
#else
inline constexpr float kFp8SumFactor = 1.0F;
__device__ __forceinline__ uint32_t widen_to_f16(uint32_t codes, int which) {
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(codes) : "h"(static_cast<uint16_t>(codes >> 16 * which)));
  return codes;
}
#endif

// Only sm_120 has this instruction in FP8. On sm_90 and sm_100 ptxas would stand in for it, at more cost.
__device__ __forceinline__ void multiply_add_fp8(Sums<>& sums, const Fragment& left, const Fragment& right) {
#if __CUDA_ARCH__ >= 1200
  BALEEN_MULTIPLY_ADD("m16n8k32.row.col.f32.e4m3.e4m3.f32", "+f", sums, left, right)
#else
#pragma unroll
  for (int which = 0; which < 2; ++which) {
    const Fragment a = make_fragment([&](int own, int i) { return widen_to_f16(left.words[own][i], which); });
    const Fragment b =
        make_fragment([&](int own, int i) { return widen_to_f16(right.words[own][i], which); });
    BALEEN_MULTIPLY_ADD("m16n8k16.row.col.f32.f16.f16.f32", "+f", sums, a, b)
  }
#endif
}

#undef BALEEN_MULTIPLY_ADD

__device__ __forceinline__ float from_other_quarter(float value, int bit) {
  return __shfl_xor_sync(0xFFFFFFFF, value, bit * Lanes::kQuarterStride);
}

}  // namespace baleen::cuda
