// Attention over one block of keys, as two products with an online softmax between them. The block is first
// copied out of its pages into BF16 panels: keys with tokens along the lanes, values with channels along
// them.

#if defined(BALEEN_CPU_ATTENTION_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BALEEN_CPU_ATTENTION_INL_H
#undef BALEEN_CPU_ATTENTION_INL_H
#else
#define BALEEN_CPU_ATTENTION_INL_H
#endif

#include "backend/cpu/kernels/panel-inl.h"
#include "backend/cpu/kernels/softmax-inl.h"

HWY_BEFORE_NAMESPACE();
namespace baleen::cpu::HWY_NAMESPACE {

inline constexpr uint16_t kNoEntry[kMaxHeadSizes.key] = {};

// Code * scale by integer arithmetic. Moved up four bits, a normal code is a BF16 value that lacks only the
// scale's share of its exponent. A table turns the subnormal codes into normal ones with exponents below 1.
inline void widen_entry(const uint8_t* entry, int width, uint16_t* out) {
  constexpr int kFp8Bias = 7;
  const hn::Repartition<uint8_t, decltype(kU16)> bytes;
  const hn::RebindToSigned<decltype(kU16)> words;
  const hn::Rebind<int8_t, decltype(kU16)> codes;
  const auto excess = hn::Dup128VecFromValues(bytes, 0, 17, 10, 7, 4, 3, 2, 1, 0, 0, 0, 0, 0, 0, 0, 0);
  for (int first = 0; first < width; first += kCacheGroup) {
    const auto exponent =
        hn::Set(words, static_cast<int16_t>((entry[width + first / kCacheGroup] - kFp8Bias) << 7));
    for (int c = first; c < first + kCacheGroup; c += 2 * kLanes) {
      const auto code = hn::PromoteTo(words, hn::LoadU(codes, reinterpret_cast<const int8_t*>(entry) + c));
      const auto magnitude = hn::And(code, hn::Set(words, 0x7F));
      const auto normal =
          hn::Sub(magnitude, hn::TableLookupBytes(excess, hn::Min(magnitude, hn::Set(words, 8))));
      const auto scaled =
          hn::IfThenElseZero(hn::Gt(magnitude, hn::Zero(words)), hn::Add(hn::ShiftLeft<4>(normal), exponent));
      hn::StoreU(hn::BitCast(kU16, hn::OrAnd(scaled, code, hn::SignBit(words))), kU16, out + c);
    }
  }
}

// Fills each 128 bits of a vector from another row: rows[0], rows[4], and so on.
template <class D>
HWY_INLINE hn::Vec<D> load_every_fourth(D d, const uint16_t* const* rows, int channel) {
  if constexpr (HWY_MAX_LANES_D(D) == 4) {
    return hn::BitCast(d, hn::LoadU(hn::Repartition<uint16_t, D>(), rows[0] + channel));
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, load_every_fourth(half, rows + HWY_MAX_LANES_D(D) / 2, channel),
                       load_every_fourth(half, rows, channel));
  }
}

// Transposes the pairs of channels of the `count` keys, padded with zeros to `padded`.
inline void stage_keys(const KeyBlock& block, int size, int padded, uint16_t* panels) {
  const hn::Repartition<uint64_t, decltype(kU32)> doubles;
  for (int first = 0; first < padded; first += kLanes) {
    const uint16_t* rows[kLanes];
    for (int i = 0; i < kLanes; ++i) rows[i] = first + i < block.count ? block.keys[first + i] : kNoEntry;
    uint16_t* step = panels + first / kPanelRows * kPanelRows * size + first % kPanelRows * 2;
    for (int channel = 0; channel < size; channel += 8, step += 8 * kPanelRows) {
      const auto a = load_every_fourth(kU32, rows, channel);
      const auto b = load_every_fourth(kU32, rows + 1, channel);
      const auto c = load_every_fourth(kU32, rows + 2, channel);
      const auto d = load_every_fourth(kU32, rows + 3, channel);
      const auto ab_low = hn::BitCast(doubles, hn::InterleaveLower(kU32, a, b));
      const auto ab_high = hn::BitCast(doubles, hn::InterleaveUpper(kU32, a, b));
      const auto cd_low = hn::BitCast(doubles, hn::InterleaveLower(kU32, c, d));
      const auto cd_high = hn::BitCast(doubles, hn::InterleaveUpper(kU32, c, d));
      hn::Store(hn::BitCast(kU16, hn::InterleaveLower(doubles, ab_low, cd_low)), kU16, step);
      hn::Store(hn::BitCast(kU16, hn::InterleaveUpper(doubles, ab_low, cd_low)), kU16, step + 2 * kPanelRows);
      hn::Store(hn::BitCast(kU16, hn::InterleaveLower(doubles, ab_high, cd_high)), kU16,
                step + 4 * kPanelRows);
      hn::Store(hn::BitCast(kU16, hn::InterleaveUpper(doubles, ab_high, cd_high)), kU16,
                step + 6 * kPanelRows);
    }
  }
}

// Each panel has room for a whole block.
inline void stage_values(const KeyBlock& block, int size, uint16_t* panels) {
  for (int channel = 0; channel < size; channel += 2 * kPanelRows) {
    uint16_t* step = panels + channel * kKeyBlock;
    for (int token = 0; token < block.count; token += 2, step += 2 * kPanelRows) {
      const uint16_t* even = block.values[token] + channel;
      const uint16_t* odd = (token + 1 < block.count ? block.values[token + 1] : kNoEntry) + channel;
      hn::StoreInterleaved2(hn::LoadU(kU16, even), hn::LoadU(kU16, odd), kU16, step);
      hn::StoreInterleaved2(hn::LoadU(kU16, even + kPanelRows), hn::LoadU(kU16, odd + kPanelRows), kU16,
                            step + kKeyBlock * kPanelRows);
    }
  }
}

// Spreads up to two runs of entries, of about `bytes` each, over the steps of one product.
HWY_INLINE Lookahead look_ahead(Upcoming& next, size_t bytes, int steps,
                                const AttentionWorkspace& workspace) {
  const std::span<const std::byte> first = std::as_bytes(next.take(bytes));
  if (first.empty()) return {workspace.inputs[0]};
  const std::span<const std::byte> second = std::as_bytes(next.take(bytes));
  return {.address = first.data(),
          .second_stream = second.empty() ? 0 : second.data() - first.data(),
          .bytes_per_step = std::max(first.size(), second.size()) / steps};
}

// The products of some queries with the first of the staged keys.
template <class Ahead>
HWY_INLINE void score_keys(const Queries& queries, int first, int rows, int keys, const Ahead& ahead,
                           AttentionWorkspace& workspace) {
  const int size = queries.sizes.key;
  for (int channel = 0; channel < size; channel += kMaxBlockDepth) {
    const int depth = std::min(kMaxBlockDepth, size - channel);
    for (int r = 0; r < rows; ++r)
      stage_input<Bf16Steps::Input>(queries.channels(first + r) + channel, depth, workspace.inputs[r]);
    for (int key = 0; key < keys; key += panels_at_once(rows) * kPanelRows) {
      multiply_rows<Bf16Steps>(rows, {.inputs = workspace.inputs[0],
                                      .panel = workspace.keys + key * size + channel * kPanelRows,
                                      .panel_pitch = static_cast<size_t>(kPanelRows) * size,
                                      .depth = depth,
                                      .sums = workspace.scores[0] + key,
                                      .sums_pitch = kKeyBlock,
                                      .add = channel > 0,
                                      .ahead = ahead(depth)});
    }
  }
}

inline void index_keys(const Queries& queries, const float* weights, const KeyBlock& block, Upcoming next,
                       float* out, AttentionWorkspace& workspace) {
  stage_keys(block, queries.sizes.key, round_up(block.count, 2 * kPanelRows), workspace.keys);
  std::fill_n(out, kKeyBlock, 0.0F);
  const RowRuns runs(queries.count);
  const auto ahead = [&](int depth) {
    return look_ahead(next, depth * kPanelRows / runs.count, depth / 2, workspace);
  };
  for (int run = 0, first = 0; run < runs.count; first += runs.length(run++)) {
    score_keys(queries, first, runs.length(run), block.count, ahead, workspace);
    for (int r = 0; r < runs.length(run); ++r) {
      for (int key = 0; key < block.count; key += kLanes) {
        const Floats score = hn::ZeroIfNegative(load(workspace.scores[r] + key));
        store(hn::MulAdd(score, splat(weights[first + r]), load(out + key)), out + key);
      }
    }
  }
}

inline void attend(const Queries& queries, const KeyBlock& block, Upcoming next, const Partial& partial,
                   AttentionWorkspace& workspace) {
  using Input = Bf16Steps::Input;
  const HeadSizes sizes = queries.sizes;
  stage_keys(block, sizes.key, round_up(block.count, 2 * kPanelRows), workspace.keys);
  stage_values(block, sizes.value, workspace.values);

  const auto visible_to = [&](int query) {
    return std::clamp(queries.position(query) + 1 - block.first_position, 0, block.count);
  };
  const RowRuns runs(queries.count);
  for (int run = 0, first = 0; run < runs.count; first += runs.length(run++)) {
    const int rows = runs.length(run);
    const int keys = visible_to(first + rows - 1);
    if (keys == 0) continue;
    const int width = panels_at_once(rows) * kPanelRows;
    const auto ahead = [&](int depth) {
      return look_ahead(next, depth * width / runs.count, depth / 2, workspace);
    };

    score_keys(queries, first, rows, keys, ahead, workspace);
    for (int r = 0; r < rows; ++r) {
      weigh_scores(workspace.scores[r], visible_to(first + r), round_up(keys, kLanes),
                   queries.softmax_scale * kLog2E, partial.from(first + r),
                   reinterpret_cast<Input*>(workspace.inputs[r]));
    }
    for (int channel = 0; channel < sizes.value; channel += width) {
      multiply_rows<Bf16Steps>(rows, {.inputs = workspace.inputs[0],
                                      .panel = workspace.values + channel * kKeyBlock,
                                      .panel_pitch = size_t{kPanelRows} * kKeyBlock,
                                      .depth = round_up(keys, 2),
                                      .sums = partial.from(first).sums + channel,
                                      .sums_pitch = static_cast<size_t>(sizes.value),
                                      .add = true,
                                      .ahead = ahead(round_up(keys, 2))});
    }
  }
}

}  // namespace baleen::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
