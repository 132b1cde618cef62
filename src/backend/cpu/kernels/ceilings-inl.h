// Loops that do nothing but read memory, or nothing but multiply.

#if defined(BALEEN_CPU_CEILINGS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BALEEN_CPU_CEILINGS_INL_H
#undef BALEEN_CPU_CEILINGS_INL_H
#else
#define BALEEN_CPU_CEILINGS_INL_H
#endif

#include "backend/cpu/kernels/panel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace baleen::cpu::HWY_NAMESPACE {

// Makes the compiler compute a value that nothing uses.
HWY_INLINE void keep(Floats value) {
  float sum = hn::ReduceSum(kF32, value);
  hwy::PreventElision(sum);
}

inline void read_memory(const std::byte* data, size_t bytes, int streams, bool prefetch) {
  constexpr size_t kBurst = 256;
  const size_t each = bytes / streams;
  Floats seen = hn::Zero(kF32);
  for (size_t offset = 0; offset < each; offset += kBurst) {
    for (const std::byte* at = data + offset; at < data + bytes; at += each) {
      HWY_UNROLL(4)
      for (size_t line = 0; line < kBurst; line += 64) {
        if (prefetch) __builtin_prefetch(at + line + 2048);
        seen = hn::Or(seen, load(reinterpret_cast<const float*>(at + line)));  // brings in the whole line
      }
    }
  }
  keep(seen);
}

template <bool kWithDot>
uint64_t multiply_chains(int rounds) {
  constexpr int kChains = 2 * kRegisterRows;
  float start = 1.0F;
  hwy::PreventElision(start);
  Floats sums[kChains];
  HWY_UNROLL(24)
  for (int i = 0; i < kChains; ++i) sums[i] = splat(start + static_cast<float>(i));
  const Floats x = splat(start / 2);
  for (int round = 0; round < rounds; ++round) {
    HWY_UNROLL(24)
    for (int i = 0; i < kChains; ++i) {
      if constexpr (kWithDot) {
        Floats unused = hn::Zero(kF32);
        sums[i] = hn::ReorderWidenMulAccumulate(kF32, hn::BitCast(kBf16, x), hn::BitCast(kBf16, x), sums[i],
                                                unused);
      } else {
        sums[i] = hn::MulAdd(sums[i], x, x);
      }
    }
  }
  HWY_UNROLL(24)
  for (int i = 1; i < kChains; ++i) sums[0] = hn::Add(sums[0], sums[i]);
  keep(sums[0]);
  return uint64_t{kWithDot ? 4 : 2} * kLanes * kChains * rounds;
}

inline uint64_t multiply_registers(int rounds, [[maybe_unused]] bool dot) {
  if constexpr (kDot) {
    if (dot) return multiply_chains<true>(rounds);
  }
  return multiply_chains<false>(rounds);
}

}  // namespace baleen::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
