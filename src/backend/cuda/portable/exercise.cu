#include "backend/cuda/portable/portable.h"
#include "backend/cuda/target/matrix.cuh"
#include "core/arithmetic.h"

namespace baleen::cuda::portable {
namespace {

constexpr int kWaves = 8;
constexpr int kChains = 8;
constexpr int kRounds = 2000;

// Every wave multiplies the same registers over and over.
template <bool kFp8>
__global__ void __launch_bounds__(kWaves* Lanes::kCount) exercise_kernel(uint32_t* sink) {
  wait_for_earlier_kernels();
  // Any sign and mantissa, and exponents that keep every value finite and near one.
  const auto random = [](int seed) {
    return make_fragment([&](int own, int word) {
      const auto bits = static_cast<uint32_t>(mix64(((threadIdx.x * 16 + seed) * 2 + own) * 4 + word));
      return kFp8 ? (bits & 0x9F9F9F9F) | 0x20202020 : (bits & 0x81FF81FF) | 0x3E003E00;
    });
  };
  const Fragment left = random(kChains);
  Fragment right[kChains];
  Sums<> sums[kChains] = {};
#pragma unroll
  for (int i = 0; i < kChains; ++i) right[i] = random(i);
#pragma unroll 1
  for (int round = 0; round < kRounds; ++round) {
#pragma unroll
    for (int i = 0; i < kChains; ++i) {
      if constexpr (kFp8) {
        multiply_add_fp8(sums[i], left, right[i]);
      } else {
        multiply_add_bf16(sums[i], left, right[i]);
      }
    }
  }
  float total = 0;
#pragma unroll
  for (const Sums<>& chain : sums) for_each_own([&](int own, int i) { total += chain.at[own][i]; });
  if (__float_as_uint(total) == 1) *sink = 1;
}

}  // namespace

double exercise(Queue& queue, bool fp8, uint32_t* sink) {
  queue.launch("portable exercise", fp8 ? exercise_kernel<true> : exercise_kernel<false>,
               {.grid = dim3(queue.sm_count()), .block = kWaves * Lanes::kCount}, sink);
  const int depth = fp8 ? kFragmentBytes : kFragmentBytes / 2;
  return 2.0 * kFragmentRows * kFragmentRows * depth * kChains * kRounds * kWaves * queue.sm_count();
}

}  // namespace baleen::cuda::portable
