// Attention for the few heads of one token that share a key head. So few queries would not repay copying the
// block into panels, so lanes run along the channels and entries are read where they lie. Memory is the
// bound.

#if defined(BALEEN_CPU_DIRECT_ATTENTION_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BALEEN_CPU_DIRECT_ATTENTION_INL_H
#undef BALEEN_CPU_DIRECT_ATTENTION_INL_H
#else
#define BALEEN_CPU_DIRECT_ATTENTION_INL_H
#endif

#include "backend/cpu/kernels/softmax-inl.h"

HWY_BEFORE_NAMESPACE();
namespace baleen::cpu::HWY_NAMESPACE {

// The sum of each vector's lanes, in one fixed tree.
template <class D>
HWY_INLINE void store_four_sums(D d, hn::Vec<D> by_block, float* out) {
  if constexpr (HWY_MAX_LANES_D(D) == 4) {
    hn::StoreU(by_block, d, out);
  } else {
    const hn::Half<D> half;
    store_four_sums(half, hn::Add(hn::LowerHalf(half, by_block), hn::UpperHalf(half, by_block)), out);
  }
}

HWY_INLINE void store_four_sums(const Floats* vectors, float* out) {
  const auto fold = [](Floats a, Floats b) HWY_ATTR {
    return hn::Add(hn::InterleaveLower(kF32, a, b), hn::InterleaveUpper(kF32, a, b));
  };
  store_four_sums(kF32, fold(fold(vectors[0], vectors[2]), fold(vectors[1], vectors[3])), out);
}

HWY_INLINE auto load_pairs(const uint16_t* from) { return hn::BitCast(kU32, hn::LoadU(kU16, from)); }

// Two queries against four keys at a time. Scores past the block's count repeat the last.
inline void score_directly(const uint16_t* const* queries, const KeyBlock& block, int size, Upcoming& next,
                           float (*scores)[kKeyBlock]) {
  // The first block of a task has not been prefetched. Each value follows its key.
  Upcoming own(block, 2 * size);
  own.prefetch(12);
  for (int first = 0; first < block.count; first += 4) {
    own.prefetch(4);
    next.prefetch(2);
    const uint16_t* keys[4];
    Floats sums[2][4];
    HWY_UNROLL(4)
    for (int k = 0; k < 4; ++k) {
      keys[k] = block.keys[std::min(first + k, block.count - 1)];
      sums[0][k] = sums[1][k] = hn::Zero(kF32);
    }
    for (int channel = 0; channel < size; channel += 2 * kLanes) {
      HWY_UNROLL(2)
      for (int which = 0; which < 2; ++which) {
        const Floats q0 = half_of_pairs(load_pairs(queries[0] + channel), which);
        const Floats q1 = half_of_pairs(load_pairs(queries[1] + channel), which);
        HWY_UNROLL(4)
        for (int k = 0; k < 4; ++k) {
          const Floats key = half_of_pairs(load_pairs(keys[k] + channel), which);
          accumulate(q0, key, sums[0][k]);
          accumulate(q1, key, sums[1][k]);
        }
      }
    }
    store_four_sums(sums[0], scores[0] + first);
    store_four_sums(sums[1], scores[1] + first);
  }
}

// Adds the values, weighted for two queries, to the sums of the first `queries` of them.
inline void mix_directly(const float (*weights)[kKeyBlock], const KeyBlock& block, int queries,
                         Upcoming& next, const Partial& partial) {
  // Over all the passes, half of the next block is prefetched here.
  const int pace = partial.value_size / (2 * kLanes) - 1;
  for (int channel = 0; channel < partial.value_size; channel += 4 * kLanes) {
    Floats sums[2][4];  // the even and the odd channels of one vector of pairs, then of the next
    HWY_UNROLL(4)
    for (int v = 0; v < 4; ++v) sums[0][v] = sums[1][v] = hn::Zero(kF32);
    for (int token = 0; token < block.count; ++token) {
      if ((token & pace) == 0) next.prefetch(1);
      const Floats w0 = splat(weights[0][token]);
      const Floats w1 = splat(weights[1][token]);
      HWY_UNROLL(4)
      for (int v = 0; v < 4; ++v) {
        const Floats value =
            half_of_pairs(load_pairs(block.values[token] + channel + v / 2 * 2 * kLanes), v % 2);
        accumulate(w0, value, sums[0][v]);
        accumulate(w1, value, sums[1][v]);
      }
    }
    HWY_UNROLL(4)
    for (int i = 0; i < 4; ++i) {
      if (i / 2 == queries) break;
      float* out = partial.from(i / 2).sums + channel + i % 2 * 2 * kLanes;
      Floats even;
      Floats odd;
      hn::LoadInterleaved2(kF32, out, even, odd);
      hn::StoreInterleaved2(hn::Add(even, sums[i / 2][i % 2 * 2]), hn::Add(odd, sums[i / 2][i % 2 * 2 + 1]),
                            kF32, out);
    }
  }
}

inline void attend_directly(const Queries& queries, const KeyBlock& block, Upcoming next,
                            const Partial& partial, AttentionWorkspace& workspace) {
  for (int first = 0; first < queries.count; first += 2) {
    const int count = std::min(2, queries.count - first);
    const uint16_t* const pair[] = {queries.channels(first), queries.channels(first + count - 1)};
    score_directly(pair, block, queries.sizes.key, next, workspace.scores);
    for (int i = 0; i < count; ++i) {
      weigh_scores(workspace.scores[i], block.count, round_up(block.count, kLanes),
                   queries.softmax_scale * kLog2E, partial.from(first + i), workspace.scores[i]);
    }
    mix_directly(workspace.scores, block, count, next, partial.from(first));
  }
}

}  // namespace baleen::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
