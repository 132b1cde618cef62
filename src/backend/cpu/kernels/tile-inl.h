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

// Above this many rows, it pays to widen an F16 or FP8 panel once and not for each run of rows.
inline constexpr int kMostRowsUnwidened = 4;

template <class Input>
HWY_INLINE void stage_codes(const uint8_t* codes, int depth, std::byte* row) {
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

template <class Steps>
class TileProduct {
 public:
  TileProduct(const Tile& tile, TileWorkspace& workspace)
      : tile_(tile), workspace_(workspace), runs_(tile.rows) {}

  void run() const {
    const StripMatrix& weight = tile_.weight;
    for (int col = 0; col < weight.shape.cols; col += weight.block_depth()) {
      const int depth = weight.depth_at(col);
      stage_inputs(col, depth);
      for (int strip = 0; strip < weight.strips(); ++strip) multiply_block(strip, col, depth);
    }
  }

 private:
  using Element = typename Steps::Element;
  using Input = typename Steps::Input;
  using Widened = std::conditional_t<kUsesDot<Steps>, Bf16Steps, F32Steps>;
  static constexpr bool kScaled = std::is_same_v<Steps, Fp8Steps>;
  static constexpr bool kWidens = kScaled || std::is_same_v<Steps, F16Steps>;
  static constexpr size_t kSumsPitch = std::extent_v<decltype(TileWorkspace::sums), 1>;

  void stage_inputs(int col, int depth) const {
    for (int r = 0; r < tile_.rows; ++r) {
      if (kScaled && tile_.quantized) {
        stage_codes<Input>(static_cast<const uint8_t*>(tile_.inputs[r]) + col, depth, workspace_.inputs[r]);
      } else {
        stage_input<Input>(static_cast<const uint16_t*>(tile_.inputs[r]) + col, depth, workspace_.inputs[r]);
      }
    }
  }

  const void* widen_panel(const Element* step, int depth) const {
    auto* to = reinterpret_cast<typename Widened::Element*>(workspace_.panel);
    for (int col = 0; col < depth; col += 2, step += 2 * kPanelRows, to += 2 * kPanelRows) {
      if constexpr (kUsesDot<Steps>) {
        Pairs pairs[2];
        Steps::pairs(step, pairs);
        hn::Store(hn::BitCast(kU16, pairs[0]), kU16, to);
        hn::Store(hn::BitCast(kU16, pairs[1]), kU16, to + kPanelRows);
      } else {
        Floats values[4];
        Steps::column(step, 0, values);
        Steps::column(step, 1, values + 2);
        HWY_UNROLL(4)
        for (int v = 0; v < 4; ++v) store(values[v], to + v * kLanes);
      }
    }
    return workspace_.panel;
  }

  const std::byte* block_after(int strip, int col) const {
    const StripMatrix& weight = tile_.weight;
    if (strip + 1 < weight.strips()) return weight.block(strip + 1, 0, col);
    if (col + weight.block_depth() < weight.shape.cols) return weight.block(0, 0, col + weight.block_depth());
    return tile_.next_strip != nullptr ? tile_.next_strip : weight.block(strip, 0, col);
  }

  // Adds the sums of an FP8 block to those of the blocks before it.
  void add_scaled(const float* unscaled, int row, int strip, int first, int width, int col) const {
    const float* scales = tile_.weight.block_scales(strip, col);
    const float factor = Steps::kFactor * (tile_.quantized ? tile_.input_scales[row][col / kFp8Block] : 1);
    float* sums = workspace_.sums[row] + strip * kStripRows + first;
    for (int i = 0; i < width; i += kLanes) {
      const Floats scale = splat(scales[(first + i) / kHalfStrip] * factor);
      store(hn::MulAdd(load(unscaled + i), scale, col > 0 ? load(sums + i) : hn::Zero(kF32)), sums + i);
    }
  }

  void multiply_block(int strip, int col, int depth) const {
    const auto panel_at = [&](int first) {
      return reinterpret_cast<const Element*>(tile_.weight.block(strip, first / kHalfStrip, col)) +
             first % kHalfStrip * depth;
    };
    const int width = panels_at_once(tile_.rows) * kPanelRows;
    const bool widens = kWidens && tile_.rows > kMostRowsUnwidened;
    HWY_ALIGN float unscaled[kScaled ? kRegisterRows : 1][2 * kPanelRows];
    PanelProduct product{.panel_pitch = static_cast<size_t>(panel_at(kPanelRows) - panel_at(0)),
                         .depth = depth,
                         .sums_pitch = kScaled ? 2 * kPanelRows : kSumsPitch,
                         .add = !kScaled && col > 0,
                         .ahead = {.address = block_after(strip, col),
                                   .second_stream = static_cast<ptrdiff_t>(tile_.weight.strip_bytes() / 2),
                                   .bytes_per_step = ceil_div(width * sizeof(Element), runs_.count)}};

    for (int first = 0; first < kStripRows; first += width) {
      product.panel = panel_at(first);
      if constexpr (kWidens) {
        if (widens) product.panel = widen_panel(panel_at(first), depth);
      }
      for (int run = 0, row = 0; run < runs_.count; row += runs_.length(run++)) {
        const int rows = runs_.length(run);
        product.inputs = workspace_.inputs[row];
        product.sums = kScaled ? unscaled[0] : workspace_.sums[row] + strip * kStripRows + first;
        if (widens) {
          multiply_rows<Widened>(rows, product);
        } else {
          multiply_rows<Steps, kWidens ? kMostRowsUnwidened : kRegisterRows>(rows, product);
        }
        product.ahead.address += product.ahead.bytes_per_step * (depth / 2);
        if constexpr (kScaled) {
          for (int r = 0; r < rows; ++r) add_scaled(unscaled[r], row + r, strip, first, width, col);
        }
      }
    }
  }

  const Tile& tile_;
  TileWorkspace& workspace_;
  RowRuns runs_;
};

inline void multiply(const Tile& tile, TileWorkspace& workspace) {
  switch (tile.weight.shape.dtype) {
    case DType::kF32:
      return TileProduct<F32Steps>(tile, workspace).run();
    case DType::kBf16:
      return TileProduct<Bf16Steps>(tile, workspace).run();
    case DType::kF16:
      return TileProduct<F16Steps>(tile, workspace).run();
    case DType::kFp8:
      return TileProduct<Fp8Steps>(tile, workspace).run();
    default:
      fail("the CPU has no product for {} weights", name_of(tile.weight.shape.dtype));
  }
}

inline void activate(const float* sums, int strips, uint16_t* out) {
  for (int strip = 0; strip < strips; ++strip, sums += kStripRows, out += kHalfStrip) {
    for (int i = 0; i < kHalfStrip; i += kLanes) {
      const Floats gate = load(sums + i);
      const Floats small = power_of_two(hn::Mul(hn::Abs(gate), splat(-kLog2E)));
      const Floats sigmoid = hn::Div(hn::IfNegativeThenElse(gate, small, splat(1)), hn::Add(small, splat(1)));
      store(hn::Mul(hn::Mul(gate, sigmoid), load(sums + kHalfStrip + i)), out + i);
    }
  }
}

}  // namespace baleen::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
