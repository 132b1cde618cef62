// Passes over a row of logits, whose length need not be a multiple of anything.

#if defined(BALEEN_CPU_LOGITS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BALEEN_CPU_LOGITS_INL_H
#undef BALEEN_CPU_LOGITS_INL_H
#else
#define BALEEN_CPU_LOGITS_INL_H
#endif

#include "backend/cpu/kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace baleen::cpu::HWY_NAMESPACE {

// Beyond the end, lanes hold `filler`.
HWY_INLINE Floats load_up_to(const float* x, int left, float filler) {
  return HWY_LIKELY(left >= kLanes) ? load(x) : hn::LoadNOr(splat(filler), kF32, x, left);
}

HWY_INLINE void store_up_to(Floats values, int left, float* to) {
  if (HWY_LIKELY(left >= kLanes)) return store(values, to);
  hn::StoreN(values, kF32, to, left);
}

inline float scale_logits(float* x, int size, float factor) {
  const float first = x[0];
  Floats largests = splat(-INFINITY);
  Floats faults = hn::Zero(kF32);
  for (int i = 0; i < size; i += kLanes) {
    const Floats values = hn::Mul(load_up_to(x + i, size - i, first), splat(factor));
    store_up_to(values, size - i, x + i);
    largests = hn::Max(largests, values);
    faults = hn::Or(faults, hn::Sub(values, values));  // zero if finite, and otherwise NaN
  }
  return hn::ReduceSum(kF32, faults) == 0 ? hn::ReduceMax(kF32, largests) : NAN;
}

inline float largest_of(const float* x, int size) {
  Floats largests = splat(-INFINITY);
  for (int i = 0; i < size; i += kLanes) largests = hn::Max(largests, load_up_to(x + i, size - i, -INFINITY));
  return hn::ReduceMax(kF32, largests);
}

inline void penalize(float* x, int size, const uint32_t* counts, const SampleRow& row) {
  const auto penalize_one = [&](int token) {
    if (counts[token] == 0) return;
    const auto in_output = static_cast<float>(counts[token] & ~kInPrompt);
    x[token] = x[token] > 0 ? x[token] / row.repetition_penalty : x[token] * row.repetition_penalty;
    x[token] -= row.frequency_penalty * in_output + (in_output > 0 ? row.presence_penalty : 0.0F);
  };
  // Few tokens have occurred, so only the search for them is vectorised.
  for (int i = 0; i < size; i += kLanes) {
    if (i + kLanes <= size && hn::AllTrue(kU32, hn::Eq(hn::LoadU(kU32, counts + i), hn::Zero(kU32))))
      continue;
    for (int token = i; token < std::min(size, i + kLanes); ++token) penalize_one(token);
  }
}

inline double exponentiate(const float* x, int size, float largest, float temperature, float* out) {
  // Short runs are summed in F32. In one long sum, the many small masses would be lost beside a large one.
  constexpr int kRun = 16 * kLanes;
  double total = 0;
  for (int first = 0; first < size; first += kRun) {
    Floats totals = hn::Zero(kF32);
    for (int i = first; i < std::min(size, first + kRun); i += kLanes) {
      const Floats distance = hn::Sub(load_up_to(x + i, size - i, -INFINITY), splat(largest));
      const Floats masses = power_of_two(hn::Mul(hn::Div(distance, splat(temperature)), splat(kLog2E)));
      store_up_to(masses, size - i, out + i);
      totals = hn::Add(totals, masses);
    }
    total += hn::ReduceSum(kF32, totals);
  }
  return total;
}

inline int find_at_least(const float* x, int from, int size, float bar) {
  for (int i = from; i < size; i += kLanes) {
    const intptr_t lane = hn::FindFirstTrue(kF32, hn::Ge(load_up_to(x + i, size - i, NAN), splat(bar)));
    if (lane >= 0) return i + static_cast<int>(lane);
  }
  return size;
}

inline int count_at_least(const float* x, int size, float bar) {
  size_t count = 0;
  for (int i = 0; i < size; i += kLanes) {
    count += hn::CountTrue(kF32, hn::Ge(load_up_to(x + i, size - i, NAN), splat(bar)));
  }
  return static_cast<int>(count);
}

}  // namespace baleen::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
