// The vector types and the few functions of them that all kernels use.

#if defined(BALEEN_CPU_VECTOR_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BALEEN_CPU_VECTOR_INL_H
#undef BALEEN_CPU_VECTOR_INL_H
#else
#define BALEEN_CPU_VECTOR_INL_H
#endif

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include "backend/cpu/kernels/kernels.h"

HWY_BEFORE_NAMESPACE();
namespace baleen::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

inline constexpr hn::ScalableTag<float> kF32;
inline constexpr hn::ScalableTag<int32_t> kI32;
inline constexpr hn::ScalableTag<uint32_t> kU32;
inline constexpr hn::ScalableTag<uint16_t> kU16;
inline constexpr hn::ScalableTag<hwy::bfloat16_t> kBf16;
inline constexpr hn::Half<decltype(kU16)> kHalfU16;
inline constexpr hn::Half<decltype(kBf16)> kHalfBf16;
using Floats = hn::Vec<decltype(kF32)>;

inline constexpr int kLanes = HWY_LANES(float);
inline constexpr bool kDot = HWY_TARGET == HWY_AVX3_ZEN4 && HWY_NATIVE_DOT_BF16;
inline constexpr float kLog2E = 1.44269504F;

HWY_INLINE Floats splat(float value) { return hn::Set(kF32, value); }
HWY_INLINE Floats load(const float* from) { return hn::LoadU(kF32, from); }
HWY_INLINE Floats load(const uint16_t* from) {
  return hn::PromoteTo(kF32, hn::BitCast(kHalfBf16, hn::LoadU(kHalfU16, from)));
}

HWY_INLINE auto bf16_bits(Floats x) { return hn::BitCast(kHalfU16, hn::DemoteTo(kHalfBf16, x)); }
HWY_INLINE void store(Floats x, float* to) { hn::StoreU(x, kF32, to); }
HWY_INLINE void store(Floats x, uint16_t* to) { hn::StoreU(bf16_bits(x), kHalfU16, to); }

// The lower (0) or upper (1) BF16 value of each 32-bit lane.
HWY_INLINE Floats half_of_pairs(hn::Vec<decltype(kU32)> pairs, int which) {
  return hn::BitCast(kF32,
                     which == 0 ? hn::ShiftLeft<16>(pairs) : hn::And(pairs, hn::Set(kU32, 0xFFFF0000U)));
}

// sum += x * weight. AVX2 has exactly as many registers as a product needs. Left to choose the form and the
// order of these instructions, GCC spills sums, which costs a third of the speed.
HWY_INLINE void accumulate(Floats x, Floats weight, Floats& sum) {
#if HWY_TARGET == HWY_AVX2
  asm volatile("vfmadd231ps %2, %1, %0" : "+x"(sum.raw) : "x"(x.raw), "x"(weight.raw));
#else
  sum = hn::MulAdd(x, weight, sum);
#endif
}

// 2^x for x <= 0, to within three F32 steps. It is exactly one at zero, and zero below -100, which keeps slow
// subnormals out of products. Unlike Highway's, it gives NaN for NaN, so that a fault is not lost.
HWY_INLINE Floats power_of_two(Floats x) {
  // Adding this rounds to an integer, and leaves it with the exponent's bias in the low bits.
  const Floats rounder = splat(0x1.8p23F + 127);
  const Floats shifted = hn::Add(x, rounder);
  const Floats fraction = hn::Sub(x, hn::Sub(shifted, rounder));
  Floats series = splat(1.54035304e-4F);  // log(2)^n / n!
  HWY_UNROLL(6)
  for (const float term :
       {1.33335581e-3F, 9.61812911e-3F, 5.55041087e-2F, 0.240226507F, 0.693147181F, 1.0F}) {
    series = hn::MulAdd(series, fraction, splat(term));
  }
  const Floats whole = hn::BitCast(kF32, hn::ShiftLeft<23>(hn::BitCast(kU32, shifted)));
  return hn::IfThenZeroElse(hn::Lt(x, splat(-100.0F)), hn::Mul(series, whole));
}

HWY_INLINE float power_of_two(float x) { return hn::GetLane(power_of_two(splat(x))); }

}  // namespace baleen::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
