// The softmax of attention, kept up to date as blocks of keys arrive.

#if defined(BALEEN_CPU_SOFTMAX_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BALEEN_CPU_SOFTMAX_INL_H
#undef BALEEN_CPU_SOFTMAX_INL_H
#else
#define BALEEN_CPU_SOFTMAX_INL_H
#endif

#include "backend/cpu/kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace baleen::cpu::HWY_NAMESPACE {

// Turns one query's first `padded` scores into weights, of which those past `visible` are zero. Those change
// no sum, so it does not matter how many there are.
template <class Weight>
void weigh_scores(float* scores, int visible, int padded, float scale, const Partial& partial,
                  Weight* weights) {
  Softmax& softmax = *partial.softmax;
  std::fill(scores + visible, scores + padded, -INFINITY);
  Floats largests = splat(-INFINITY);
  for (int i = 0; i < padded; i += kLanes) largests = hn::Max(largests, load(scores + i));
  const float largest = hn::ReduceMax(kF32, largests) * scale;
  if (largest > softmax.largest) {
    const float decay = power_of_two(softmax.largest - largest);
    for (int c = 0; c < partial.value_size; c += kLanes) {
      store(hn::Mul(load(partial.sums + c), splat(decay)), partial.sums + c);
    }
    softmax = {largest, softmax.total * decay};
  }
  const Floats shift = splat(softmax.largest);
  Floats totals = hn::Zero(kF32);
  for (int i = 0; i < padded; i += kLanes) {
    const Floats weight = power_of_two(hn::Sub(hn::Mul(load(scores + i), splat(scale)), shift));
    totals = hn::Add(totals, weight);
    store(weight, weights + i);
  }
  softmax.total += hn::ReduceSum(kF32, totals);
}

inline void merge(const Partial& later, const Partial& whole) {
  const float largest = std::max(whole.softmax->largest, later.softmax->largest);
  const float of_whole = power_of_two(whole.softmax->largest - largest);
  const float of_later = power_of_two(later.softmax->largest - largest);
  *whole.softmax = {largest, whole.softmax->total * of_whole + later.softmax->total * of_later};
  for (int c = 0; c < whole.value_size; c += kLanes) {
    store(hn::MulAdd(load(later.sums + c), splat(of_later), hn::Mul(load(whole.sums + c), splat(of_whole))),
          whole.sums + c);
  }
}

}  // namespace baleen::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
