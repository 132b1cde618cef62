// Joins the sums of a gate and an up projection, as Gating defines.

#if defined(BALEEN_CPU_GATING_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BALEEN_CPU_GATING_INL_H
#undef BALEEN_CPU_GATING_INL_H
#else
#define BALEEN_CPU_GATING_INL_H
#endif

#include "backend/cpu/kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace baleen::cpu::HWY_NAMESPACE {

// Unlike Min and Max, these keep a NaN on every instruction set.
HWY_INLINE Floats at_most(Floats x, float limit) {
  return hn::IfThenElse(hn::Gt(x, splat(limit)), splat(limit), x);
}
HWY_INLINE Floats within(Floats x, float limit) { return hn::CopySignToAbs(at_most(hn::Abs(x), limit), x); }

// sigmoid(slope * x), for a positive slope.
HWY_INLINE Floats sigmoid(Floats x, float slope = 1) {
  const Floats small = power_of_two(hn::Mul(hn::Abs(x), splat(-kLog2E * slope)));
  return hn::Div(hn::IfNegativeThenElse(x, small, splat(1)), hn::Add(small, splat(1)));
}

// limit * tanh(x / limit). Near zero, where the difference of exponentials would cancel, it takes the series.
HWY_INLINE Floats softly_within(Floats x, float limit) {
  const Floats ratio = hn::Div(hn::Abs(x), splat(limit));
  const Floats small = power_of_two(hn::Mul(ratio, splat(-2 * kLog2E)));
  const Floats far = hn::Mul(hn::Div(hn::Sub(splat(1), small), hn::Add(splat(1), small)), splat(limit));
  const Floats square = hn::Mul(ratio, ratio);
  Floats series = splat(-17.0F / 315);
  HWY_UNROLL(3)
  for (const float term : {2.0F / 15, -1.0F / 3, 1.0F}) series = hn::MulAdd(series, square, splat(term));
  return hn::IfThenElse(hn::Lt(ratio, splat(0.25F)), hn::Mul(x, series), hn::CopySign(far, x));
}

HWY_INLINE Floats gated(const Gating& gating, Floats gate, Floats up) {
  if (gating.kind == Gating::Kind::kSitu) {
    return hn::Mul(hn::Mul(softly_within(gate, gating.gate_limit), sigmoid(gate)),
                   softly_within(up, gating.up_limit));
  }
  if (gating.kind != Gating::Kind::kSilu) {
    gate = at_most(gate, gating.gate_limit);
    up = within(up, gating.up_limit);
  }
  if (gating.kind == Gating::Kind::kGptOss)
    return hn::Mul(hn::Mul(gate, sigmoid(gate, Gating::kGptOssSlope)), hn::Add(up, splat(1)));
  return hn::Mul(hn::Mul(gate, sigmoid(gate)), up);
}

inline void activate(const Gating& gating, const float* sums, int strips, uint16_t* out) {
  for (int strip = 0; strip < strips; ++strip, sums += kStripRows, out += kHalfStrip) {
    for (int i = 0; i < kHalfStrip; i += kLanes)
      store(gated(gating, load(sums + i), load(sums + kHalfStrip + i)), out + i);
  }
}

}  // namespace baleen::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
