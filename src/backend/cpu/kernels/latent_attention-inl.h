// Attention of many heads of one row to a block of latents, which are read where they lie. It has the bits of
// attend(), whose copying of the block takes as long as the products when there are only 16 queries.

#if defined(BALEEN_CPU_LATENT_ATTENTION_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BALEEN_CPU_LATENT_ATTENTION_INL_H
#undef BALEEN_CPU_LATENT_ATTENTION_INL_H
#else
#define BALEEN_CPU_LATENT_ATTENTION_INL_H
#endif

#include "backend/cpu/kernels/attention-inl.h"

HWY_BEFORE_NAMESPACE();
namespace baleen::cpu::HWY_NAMESPACE {

#if HWY_TARGET == HWY_AVX3_ZEN4

inline constexpr int kKeysAtOnce = 12;
inline constexpr int kHeadsAtOnce = 8;

// The heads lie along the lanes, and the keys are broadcast. Meanwhile as many later keys are asked for, one
// after another.
HWY_INLINE void score_in_place(const uint16_t* queries, int size, const uint16_t* const* keys,
                               Upcoming& later, float (&scores)[kKeysAtOnce][kLanes]) {
  constexpr int kLineChannels = 32;
  for (int first = 0; first < size; first += kMaxBlockDepth) {
    Floats sums[kKeysAtOnce];
    HWY_UNROLL(12)
    for (Floats& sum : sums) sum = hn::Zero(kF32);
    for (int line = first; line < std::min(first + kMaxBlockDepth, size); line += kLineChannels) {
      const std::span<const uint16_t> wanted =
          line < kKeysAtOnce * kLineChannels ? later.take(0) : std::span<const uint16_t>();
      const uint16_t* ahead = wanted.empty() ? kNoEntry : wanted.data();
      for (int at = kLineChannels * kLineChannels / 2; at < size; at += kLineChannels)
        __builtin_prefetch(ahead + at);
      HWY_UNROLL(16)
      for (int pair = 0; pair < kLineChannels / 2; ++pair) {
        __builtin_prefetch(ahead + pair * kLineChannels);
        const int channel = line + 2 * pair;
        const Pairs heads = hn::BitCast(kU32, hn::Load(kU16, queries + channel * kPanelRows));
        HWY_UNROLL(12)
        for (int k = 0; k < kKeysAtOnce; ++k)
          Bf16Arithmetic::multiply_add(heads, splat_lane(keys[k] + channel), sums[k]);
      }
    }
    HWY_UNROLL(12)
    for (int k = 0; k < kKeysAtOnce; ++k)
      store(first > 0 ? hn::Add(sums[k], load(scores[k])) : sums[k], scores[k]);
  }
}

// Two tokens' values are interleaved in registers, within each 128 bits, and the sums sorted at the end.
HWY_INLINE void mix_in_place(const uint16_t* const* values, int count, const uint16_t (*weights)[kKeyBlock],
                             int channel, const Partial& partial) {
  Floats sums[kHeadsAtOnce][2];
  HWY_UNROLL(16)
  for (int i = 0; i < 2 * kHeadsAtOnce; ++i) sums[i / 2][i % 2] = hn::Zero(kF32);
  for (int token = 0; token < count; token += 2) {
    const auto even = hn::LoadU(kU16, values[token] + channel);
    const auto odd = hn::LoadU(kU16, values[token + 1] + channel);
    __builtin_prefetch(values[token] + channel + kPanelRows);
    __builtin_prefetch(values[token + 1] + channel + kPanelRows);
    const Pairs pairs[] = {hn::BitCast(kU32, hn::InterleaveLower(kU16, even, odd)),
                           hn::BitCast(kU32, hn::InterleaveUpper(kU16, even, odd))};
    HWY_UNROLL(16)
    for (int i = 0; i < 2 * kHeadsAtOnce; ++i)
      Bf16Arithmetic::multiply_add(splat_lane(weights[i / 2] + token), pairs[i % 2], sums[i / 2][i % 2]);
  }
  alignas(64) static constexpr int32_t kOrder[2][kLanes] = {
      {0, 1, 2, 3, 16, 17, 18, 19, 4, 5, 6, 7, 20, 21, 22, 23},
      {8, 9, 10, 11, 24, 25, 26, 27, 12, 13, 14, 15, 28, 29, 30, 31}};
  HWY_UNROLL(16)
  for (int i = 0; i < 2 * kHeadsAtOnce; ++i) {
    float* to = partial.from(i / 2).sums + channel + i % 2 * kLanes;
    store(hn::Add(hn::TwoTablesLookupLanes(kF32, sums[i / 2][0], sums[i / 2][1],
                                           hn::SetTableIndices(kF32, kOrder[i % 2])),
                  load(to)),
          to);
  }
}

inline void attend_latents(const Queries& queries, const KeyBlock& block, Upcoming next,
                           const Partial& partial, AttentionWorkspace& workspace) {
  if (queries.count != kLanes) return attend(queries, block, next, partial, workspace);
  Upcoming own(block, queries.sizes.key);
  own.prefetch(kKeysAtOnce);
  KeyBlock heads = {.count = kLanes};
  for (int head = 0; head < kLanes; ++head) heads.keys[head] = queries.channels(head);
  stage_keys(heads, queries.sizes.key, kLanes, workspace.keys);
  const uint16_t* entries[kKeyBlock + kKeysAtOnce];
  std::fill(std::copy_n(block.keys, block.count, entries), std::end(entries), kNoEntry);

  HWY_ALIGN float scores[kLanes][kKeyBlock + kLanes];
  for (int first = 0; first < block.count; first += kKeysAtOnce) {
    HWY_ALIGN float by_keys[kKeysAtOnce][kLanes];
    score_in_place(workspace.keys, queries.sizes.key, entries + first,
                   first + kKeysAtOnce < block.count ? own : next, by_keys);
    for (int head = 0; head < kLanes; ++head) {
      for (int k = 0; k < kKeysAtOnce; ++k) scores[head][first + k] = by_keys[k][head];
    }
  }

  HWY_ALIGN uint16_t weights[kLanes][kKeyBlock];
  for (int head = 0; head < kLanes; ++head)
    weigh_scores(scores[head], block.count, round_up(block.count, kLanes), queries.softmax_scale * kLog2E,
                 partial.from(head), weights[head]);
  for (int channel = 0; channel < queries.sizes.value; channel += kPanelRows) {
    for (int head = 0; head < kLanes; head += kHeadsAtOnce)
      mix_in_place(entries, block.count, weights + head, channel, partial.from(head));
  }
}

#else

inline void attend_latents(const Queries& queries, const KeyBlock& block, Upcoming next,
                           const Partial& partial, AttentionWorkspace& workspace) {
  attend(queries, block, next, partial, workspace);
}

#endif

}  // namespace baleen::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
