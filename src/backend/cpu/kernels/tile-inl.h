// A tile of a product. For each block, the inputs are staged where they stay in the L2 cache, and each panel
// stays in L1 while all rows pass it. Meanwhile the next block is prefetched at an even pace, so that reading
// memory and multiplying overlap whichever of them is the bound.

#if defined(BALEEN_CPU_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BALEEN_CPU_TILE_INL_H
#undef BALEEN_CPU_TILE_INL_H
#else
#define BALEEN_CPU_TILE_INL_H
#endif

#include "backend/cpu/kernels/panel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace baleen::cpu::HWY_NAMESPACE {

// Above this many rows, it pays to widen an F16, FP8 or 4-bit panel once and not for each run of rows.
inline constexpr int kMostRowsUnwidened = 4;

template <class Input>
HWY_INLINE void stage_fp8(const uint8_t* codes, int depth, std::byte* row) {
  for (int i = 0; i < depth; i += kLanes) {
    const auto code = hn::PromoteTo(kI32, hn::LoadU(hn::Rebind<uint8_t, decltype(kI32)>(), codes + i));
    const auto rest = hn::And(code, hn::Set(kI32, 0x7F));
    const Floats number = hn::ConvertTo(kF32, rest);
    Floats value = hn::BitCast(kF32, hn::Add(hn::ShiftLeft<20>(rest), hn::Set(kI32, 120 << 23)));
    value = hn::IfThenElse(hn::Lt(number, splat(8)), hn::Mul(number, splat(0x1p-9F)), value);
    value = hn::IfThenElse(hn::Eq(number, splat(0x7F)), hn::NaN(kF32), value);
    store(hn::CopySignToAbs(value, hn::BitCast(kF32, hn::ShiftLeft<24>(code))),
          reinterpret_cast<Input*>(row) + i);
  }
}

HWY_INLINE void stage_int8(const int8_t* codes, int depth, std::byte* row) {
  if constexpr (kByteDot) {
    const hn::CappedTag<int8_t, 32> bytes;
    for (int i = 0; i < depth; i += 32)
      hn::Store(hn::LoadU(bytes, codes + i), bytes, reinterpret_cast<int8_t*>(row) + i);
  } else {
    for (int i = 0; i < depth; i += 2 * kLanes) {
      const auto words = hn::PromoteTo(kI16, hn::LoadU(hn::Rebind<int8_t, decltype(kI16)>(), codes + i));
      // In the order of Int8Steps' parts.
      hn::Store(hn::Per4LaneBlockShuffle<3, 1, 2, 0>(words), kI16, reinterpret_cast<int16_t*>(row) + i);
    }
  }
}

template <class Steps>
class TileProduct {
 public:
  // With everything inlined the dtype is a constant, and most of the arithmetic on addresses folds away.
  // With one row of 4-bit weights, that saves a twelfth of the work.
  static HWY_FLATTEN void multiply(const Tile& tile, TileWorkspace& workspace) {
    TileProduct(tile, workspace).run();
  }

 private:
  using Element = typename Steps::Element;
  using Input = typename Steps::Input;
  using Widened = std::conditional_t<Steps::kGrouped, WidenedNibbleSteps,
                                     std::conditional_t<std::is_same_v<Input, float>, F32Steps, Bf16Steps>>;
  static constexpr bool kFp8 = std::is_same_v<Steps, Fp8Steps>;
  static constexpr bool kInt8 = std::is_same_v<Steps, Int8Steps>;
  // For a dot product, looking a 4-bit code up again costs less than storing it.
  static constexpr bool kWidens = kFp8 || (Steps::kGrouped && !kDot) || std::is_same_v<Steps, F16Steps>;
  static constexpr size_t kSumsPitch = std::extent_v<decltype(TileWorkspace::sums), 1>;

  TileProduct(const Tile& tile, TileWorkspace& workspace)
      : tile_(tile), weight_(typed(tile.weight)), workspace_(workspace), runs_(tile.rows) {}

  static StripMatrix typed(const StripMatrix& weight) {
    return {{Steps::kStoredType, weight.shape.rows, weight.shape.cols}, weight.data, weight.scales};
  }

  void run() const {
    if constexpr (kDot && std::is_same_v<Steps, Bf16Steps>) {
      if (runs_.count == 1) return run_in_one_stream();
    }
    if constexpr (Steps::kGrouped) {
      for (int r = 0; r < tile_.rows; ++r)
        std::fill_n(workspace_.sums[r], weight_.strips() * kStripRows, 0.0F);
    }
    for (int col = 0; col < weight_.shape.cols; col += weight_.block_depth()) {
      const int depth = weight_.depth_at(col);
      stage_inputs(col, depth);
      for (int top = 0; top < weight_.shape.rows; top += kStripRows) multiply_block(top, col, depth);
    }
    if constexpr (kInt8) scale_integers();
  }

  // Zen 5 reads a tenth faster from one stream than from two, and a dot product's few chains keep up with it.
  void run_in_one_stream() const {
    constexpr int kAheadBytes = 4096;
    for (int top = 0; top < weight_.shape.rows; top += kPanelRows) {
      for (int col = 0; col < weight_.shape.cols; col += weight_.block_depth()) {
        const int depth = weight_.depth_at(col);
        const std::byte* panel = weight_.panel(top, col);
        stage_inputs(col, depth);
        multiply_rows<Steps, kRegisterRows, 1>(
            tile_.rows, {.inputs = workspace_.inputs[0],
                         .panel = panel,
                         .depth = depth,
                         .sums = workspace_.sums[0] + top,
                         .sums_pitch = kSumsPitch,
                         .add = col > 0,
                         .ahead = {panel + kAheadBytes, 64, Steps::kElements * sizeof(Element)}});
      }
    }
  }

  void stage_inputs(int col, int depth) const {
    for (int r = 0; r < tile_.rows; ++r) {
      if constexpr (kInt8) {
        stage_int8(static_cast<const int8_t*>(tile_.inputs[r]) + col, depth, workspace_.inputs[r]);
      } else if (kFp8 && tile_.quantized) {
        stage_fp8<Input>(static_cast<const uint8_t*>(tile_.inputs[r]) + col, depth, workspace_.inputs[r]);
      } else {
        stage_input<Input>(static_cast<const uint16_t*>(tile_.inputs[r]) + col, depth, workspace_.inputs[r]);
      }
    }
  }

  // Points the product at a wide copy of its panel.
  void widen_panel(PanelProduct& product) const {
    const auto* step = static_cast<const Element*>(product.panel);
    const Element* const end = step + product.depth / Steps::kColumns * Steps::kElements;
    for (float* to = workspace_.panel; step != end; step += Steps::kElements) {
      typename Steps::Weights parts[Steps::kParts][2];
      HWY_UNROLL(4)
      for (int part = 0; part < Steps::kParts; ++part) Steps::read(step, part, parts[part]);
      HWY_UNROLL(8)
      for (int v = 0; v < 2 * Steps::kParts; ++v, to += kLanes) {
        hn::Store(hn::BitCast(kU8, parts[v / 2][v % 2]), kU8, reinterpret_cast<uint8_t*>(to));
      }
    }
    product.panel = workspace_.panel;
    if constexpr (Steps::kGrouped) {
      const auto* scales = static_cast<const typename Steps::Scale*>(product.scales);
      for (int group = 0; group < product.depth / kNibbleGroup; ++group, scales += kHalfStrip) {
        for (const int i : {0, kLanes}) store(load_scales(scales + i), workspace_.panel_scales[group] + i);
      }
      product.scales = workspace_.panel_scales;
    }
  }

  // Prefetches the scales of the block that follows this one into L1, and gives the address of its codes.
  const std::byte* look_after(int top, int col) const {
    StripMatrix weight = weight_;
    if (top + kStripRows < weight_.shape.rows) {
      top += kStripRows;
    } else if (col + weight_.block_depth() < weight_.shape.cols) {
      top = 0;
      col += weight_.block_depth();
    } else if (tile_.next.data != nullptr) {
      weight = typed(tile_.next);
      top = col = 0;
    }
    if (Steps::kGrouped || (kInt8 && col == 0)) {
      const std::byte* scales = weight.scale(top, col / kNibbleGroup);
      const size_t bytes =
          kHalfStrip * weight_.shape.scale_size() * (kInt8 ? 1 : kMaxBlockDepth / kNibbleGroup);
      const size_t second_half = weight_.half_scale_bytes();
      for (size_t at = 0; at < bytes; at += 64) {
        __builtin_prefetch(scales + at);
        __builtin_prefetch(scales + second_half + at);
      }
    }
    return weight.panel(top, col);
  }

  // Adds the sums of an FP8 block to those of the blocks before it.
  void add_scaled(const float* unscaled, int row, int first, int width, int col) const {
    const int block = col / kFp8Block;
    const float factor = Steps::kFactor * (tile_.quantized ? tile_.input_scales[row][block] : 1);
    float* sums = workspace_.sums[row] + first;
    for (int i = 0; i < width; i += kPanelRows) {
      const Floats scale = splat(*reinterpret_cast<const float*>(weight_.scale(first + i, block)) * factor);
      for (const int at : {i, i + kLanes})
        store(hn::MulAdd(load(unscaled + at), scale, col > 0 ? load(sums + at) : hn::Zero(kF32)), sums + at);
    }
  }

  // The sums may have wrapped around, and taking off the offset's share brings them back.
  void scale_integers() const {
    const auto* scales = reinterpret_cast<const float*>(weight_.scales);
    for (int r = 0; r < tile_.rows; ++r) {
      const Floats scale = splat(tile_.input_scales[r][Int8Row::kScale]);
      const Ints excess = hn::Set(kI32, kInt8Offset * static_cast<int>(tile_.input_scales[r][Int8Row::kSum]));
      float* sums = workspace_.sums[r];
      for (int i = 0; i < weight_.shape.rows; i += kLanes) {
        const Floats sum = hn::ConvertTo(kF32, hn::Sub(hn::BitCast(kI32, load(sums + i)), excess));
        store(hn::Mul(sum, hn::Mul(scale, load(scales + i))), sums + i);
      }
    }
  }

  // The strip whose first row is `top`.
  void multiply_block(int top, int col, int depth) const {
    const auto panel_at = [&](int row) { return reinterpret_cast<const Element*>(weight_.panel(row, col)); };
    const int end = std::min(top + kStripRows, weight_.halves() * kHalfStrip);
    const int width = panels_at_once(tile_.rows) * kPanelRows;
    // Where a strip has only one panel, that stands in for the second too.
    const int second = top + kPanelRows < end ? top + kPanelRows : top;
    const bool widens = kWidens && tile_.rows > kMostRowsUnwidened;
    const int columns = widens ? Widened::kColumns : Steps::kColumns;
    HWY_ALIGN float unscaled[kFp8 ? kRegisterRows : 1][2 * kPanelRows];
    PanelProduct product{.panel_pitch = static_cast<size_t>(panel_at(second) - panel_at(top)),
                         .depth = depth,
                         .sums_pitch = kFp8 ? 2 * kPanelRows : kSumsPitch,
                         .add = !kFp8 && col > 0,
                         .ahead = {.address = look_after(top, col),
                                   .second_stream = static_cast<ptrdiff_t>(weight_.half_bytes()),
                                   .bytes_per_step = ceil_div(
                                       stored_bytes(weight_.shape.dtype, width * columns / 2), runs_.count)}};
    if constexpr (kScatters<Steps>)
      product.ahead.run_bytes = stored_bytes(weight_.shape.dtype, kHalfStrip * depth) / Lookahead::kRuns;
    if constexpr (Steps::kGrouped)
      product.scales_pitch =
          (weight_.scale(second, 0) - weight_.scale(top, 0)) / sizeof(typename Steps::Scale);

    for (int first = top; first < end; first += width) {
      product.panel = panel_at(first);
      if constexpr (Steps::kGrouped) product.scales = weight_.scale(first, col / kNibbleGroup);
      if constexpr (kWidens) {
        if (widens) widen_panel(product);
      }
      for (int run = 0, row = 0; run < runs_.count; row += runs_.length(run++)) {
        const int rows = runs_.length(run);
        product.inputs = workspace_.inputs[row];
        product.sums = kFp8 ? unscaled[0] : workspace_.sums[row] + first;
        if constexpr (!kWidens) {
          multiply_rows<Steps>(rows, product);
        } else if (widens) {
          multiply_rows<Widened>(rows, product);
        } else {
          multiply_rows<Steps, kMostRowsUnwidened>(rows, product);
        }
        product.ahead.passed += product.ahead.bytes_per_step * (depth / columns);
        if constexpr (kFp8) {
          for (int r = 0; r < rows; ++r)
            add_scaled(unscaled[r], row + r, first, std::min(width, end - first), col);
        }
      }
    }
  }

  const Tile& tile_;
  const StripMatrix weight_;
  TileWorkspace& workspace_;
  RowRuns runs_;
};

inline void multiply(const Tile& tile, TileWorkspace& workspace) {
  switch (tile.weight.shape.dtype) {
    case DType::kF32:
      return TileProduct<F32Steps>::multiply(tile, workspace);
    case DType::kBf16:
      return TileProduct<Bf16Steps>::multiply(tile, workspace);
    case DType::kF16:
      return TileProduct<F16Steps>::multiply(tile, workspace);
    case DType::kFp8:
      return TileProduct<Fp8Steps>::multiply(tile, workspace);
    case DType::kInt8:
      return TileProduct<Int8Steps>::multiply(tile, workspace);
    case DType::kInt4:
      return TileProduct<NibbleSteps<DType::kInt4>>::multiply(tile, workspace);
    case DType::kMxfp4:
      return TileProduct<NibbleSteps<DType::kMxfp4>>::multiply(tile, workspace);
  }
}

}  // namespace baleen::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
