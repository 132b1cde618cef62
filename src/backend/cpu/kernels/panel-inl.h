// The innermost product: a few rows of input times one block of a panel, with all sums in registers. Lanes
// run along the rows of the weight and inputs are broadcast, so each sum is one chain in order of column,
// with no reduction across lanes whose order could vary.

#if defined(BALEEN_CPU_PANEL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BALEEN_CPU_PANEL_INL_H
#undef BALEEN_CPU_PANEL_INL_H
#else
#define BALEEN_CPU_PANEL_INL_H
#endif

#include <array>
#include <type_traits>
#include <utility>

#include "backend/cpu/kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace baleen::cpu::HWY_NAMESPACE {

inline constexpr int kPanelRows = 2 * kLanes;
inline constexpr int kRegisterRows = HWY_REGISTERS >= 32 ? kMaxRegisterRows : kMaxRegisterRows / 2;
// So few rows make too few chains to hide the latency of a multiply-add, and take two panels at once.
inline constexpr int kFewRows = 2;

// How the steps of each dtype are read. Without dot products, column(step, c, out) gives column c as two
// vectors of F32. With them, pairs(step, out) gives both columns as two vectors of BF16 pairs.
using Pairs = hn::Vec<decltype(kBf16)>;

struct F32Steps {
  using Element = float;
  using Input = float;
  static HWY_INLINE void column(const float* step, int c, Floats* out) {
    out[0] = load(step + c * kPanelRows);
    out[1] = load(step + c * kPanelRows + kLanes);
  }
};

struct Bf16Steps {
  using Element = uint16_t;
  using Input = std::conditional_t<kDot, uint16_t, float>;
  static HWY_INLINE void column(const uint16_t* step, int c, Floats* out) {
    // Hides from the compiler that both columns load the same vectors: there are no registers to keep them
    // in.
    if (c == 1) asm("" : "+r"(step));
    out[0] = half_of_pairs(hn::BitCast(kU32, hn::Load(kU16, step)), c);
    out[1] = half_of_pairs(hn::BitCast(kU32, hn::Load(kU16, step + kPanelRows)), c);
  }
  static HWY_INLINE void pairs(const uint16_t* step, Pairs* out) {
    out[0] = hn::BitCast(kBf16, hn::Load(kU16, step));
    out[1] = hn::BitCast(kBf16, hn::Load(kU16, step + kPanelRows));
  }
};

HWY_INLINE Floats widen_f16(hn::Vec<decltype(kHalfU16)> bits) {
  return hn::PromoteTo(kF32, hn::BitCast(hn::Rebind<hwy::float16_t, decltype(kF32)>(), bits));
}

struct F16Steps {
  using Element = uint16_t;
  using Input = float;
  static HWY_INLINE void column(const uint16_t* step, int c, Floats* out) {
    out[0] = widen_f16(hn::Load(kHalfU16, step + c * kPanelRows));
    out[1] = widen_f16(hn::Load(kHalfU16, step + c * kPanelRows + kLanes));
  }
};

struct Fp8Steps {
  using Element = int8_t;
  using Input = Bf16Steps::Input;
  // What the values that are read must be multiplied by.
  static constexpr float kFactor = kDot ? 1.0F : 256.0F;

  // A code's sign and other bits, moved to their places in an F16, are its value / 256, subnormals included.
  static HWY_INLINE void column(const int8_t* step, int c, Floats* out) {
    const hn::RebindToSigned<decltype(kU16)> words;
    const auto codes =
        hn::PromoteTo(words, hn::Load(hn::Rebind<int8_t, decltype(words)>(), step + c * kPanelRows));
    const auto bits = hn::And(hn::ShiftLeft<7>(hn::BitCast(kU16, codes)), hn::Set(kU16, 0xBFFF));
    out[0] = widen_f16(hn::LowerHalf(kHalfU16, bits));
    out[1] = widen_f16(hn::UpperHalf(kHalfU16, bits));
  }

#if HWY_TARGET == HWY_AVX3_ZEN4
  // The low bytes of the BF16 forms of the 128 positive codes, then the high bytes.
  alignas(64) static constexpr std::array<uint8_t, 256> kTable = [] {
    std::array<uint8_t, 256> table{};
    for (uint32_t code = 0; code < 128; ++code) {
      const uint32_t bits = code < 8 ? std::bit_cast<uint32_t>(static_cast<float>(code) / 512) >> 16
                                     : (code << 4) + (120U << 7);
      table[code] = bits & 0xFF;
      table[128 + code] = bits >> 8;
    }
    return table;
  }();

  static HWY_INLINE void pairs(const int8_t* step, Pairs* out) {
    const hn::ScalableTag<uint8_t> bytes;
    const auto codes = hn::Load(bytes, reinterpret_cast<const uint8_t*>(step));
    const auto sign = hn::Set(bytes, 0x80);
    const auto index = hn::IndicesFromVec(bytes, hn::AndNot(sign, codes));
    const uint8_t* table = kTable.data();
    const auto low =
        hn::TwoTablesLookupLanes(bytes, hn::Load(bytes, table), hn::Load(bytes, table + 64), index);
    const auto high = hn::OrAnd(
        hn::TwoTablesLookupLanes(bytes, hn::Load(bytes, table + 128), hn::Load(bytes, table + 192), index),
        sign, codes);
    out[0] = hn::BitCast(kBf16, hn::InterleaveLower(bytes, low, high));
    out[1] = hn::BitCast(kBf16, hn::InterleaveUpper(bytes, low, high));
  }
#endif
};

template <class Steps>
inline constexpr bool kUsesDot = std::is_same_v<typename Steps::Input, uint16_t>;

// Puts BF16 values where a product reads its input.
template <class Input>
HWY_INLINE void stage_input(const uint16_t* values, int depth, std::byte* row) {
  auto* to = reinterpret_cast<Input*>(row);
  if constexpr (std::is_same_v<Input, float>) {
    for (int i = 0; i < depth; i += 2 * kLanes) {
      store(load(values + i), to + i);
      store(load(values + i + kLanes), to + i + kLanes);
    }
  } else {
    for (int i = 0; i < depth; i += 2 * kLanes) hn::Store(hn::LoadU(kU16, values + i), kU16, to + i);
  }
}

// Two streams of memory to ask for during a product, `bytes_per_step` further on with each step.
struct Lookahead {
  const std::byte* address = nullptr;
  ptrdiff_t second_stream = 0;  // its distance from the first
  size_t bytes_per_step = 0;
};

struct PanelProduct {
  const std::byte* inputs = nullptr;  // rows kInputPitchBytes apart
  const void* panel = nullptr;
  size_t panel_pitch = 0;  // elements to the second panel, where there are two
  int depth = 0;           // even
  float* sums = nullptr;
  size_t sums_pitch = 0;
  bool add = false;  // to the sums that are there
  Lookahead ahead;
};

template <class Steps, int kRows, int kPanels>
HWY_NOINLINE void multiply_panel(const PanelProduct& product) {
  using Element = typename Steps::Element;
  using Input = typename Steps::Input;
  constexpr int kPitch = kInputPitchBytes / sizeof(Input);
  constexpr int kStepLines = ceil_div<int>(kPanelRows * kPanels * sizeof(Element), 64);

  Floats sums[kRows][2 * kPanels];
  HWY_UNROLL(24)
  for (int i = 0; i < kRows * 2 * kPanels; ++i) sums[i % kRows][i / kRows] = hn::Zero(kF32);

  const auto* input = reinterpret_cast<const Input*>(product.inputs);
  const Input* const end = input + product.depth;
  const auto* step = static_cast<const Element*>(product.panel);
  const size_t panel_pitch = product.panel_pitch;
  Lookahead ahead = product.ahead;
  do {
    HWY_UNROLL(8)
    for (int line = 0; line < kStepLines; ++line) {
      __builtin_prefetch(ahead.address + 64 * line, 0, 2);
      __builtin_prefetch(ahead.address + ahead.second_stream + 64 * line, 0, 2);
    }
    ahead.address += ahead.bytes_per_step;
    if constexpr (kUsesDot<Steps>) {
      Pairs weights[2 * kPanels];
      HWY_UNROLL(2)
      for (int p = 0; p < kPanels; ++p) Steps::pairs(step + p * panel_pitch, weights + 2 * p);
      HWY_UNROLL(12)
      for (int r = 0; r < kRows; ++r) {
        uint32_t pair = 0;
        hwy::CopyBytes<4>(input + r * kPitch, &pair);
        const Pairs x = hn::BitCast(kBf16, hn::Set(kU32, pair));
        HWY_UNROLL(4)
        for (int v = 0; v < 2 * kPanels; ++v) {
          Floats unused = hn::Zero(kF32);
          sums[r][v] = hn::ReorderWidenMulAccumulate(kF32, x, weights[v], sums[r][v], unused);
        }
      }
    } else {
      HWY_UNROLL(2)
      for (int c = 0; c < 2; ++c) {
        Floats weights[2 * kPanels];
        HWY_UNROLL(2)
        for (int p = 0; p < kPanels; ++p) Steps::column(step + p * panel_pitch, c, weights + 2 * p);
        HWY_UNROLL(12)
        for (int r = 0; r < kRows; ++r) {
          const Floats x = splat(input[r * kPitch + c]);
          HWY_UNROLL(4)
          for (int v = 0; v < 2 * kPanels; ++v) accumulate(x, weights[v], sums[r][v]);
        }
      }
    }
    step += 2 * kPanelRows;
    input += 2;
  } while (input != end);

  float* out = product.sums;
  const size_t pitch = product.sums_pitch;
  if (product.add) {
    HWY_UNROLL(24)
    for (int i = 0; i < kRows * 2 * kPanels; ++i) {
      Floats& sum = sums[i % kRows][i / kRows];
      sum = hn::Add(sum, load(out + i % kRows * pitch + i / kRows * kLanes));
    }
  }
  HWY_UNROLL(24)
  for (int i = 0; i < kRows * 2 * kPanels; ++i) {
    store(sums[i % kRows][i / kRows], out + i % kRows * pitch + i / kRows * kLanes);
  }
}

constexpr int panels_at_once(int rows) { return rows <= kFewRows ? 2 : 1; }

// Multiplies panels_at_once(rows) panels.
template <class Steps, int kMostRows = kRegisterRows>
HWY_INLINE void multiply_rows(int rows, const PanelProduct& product) {
  if constexpr (kMostRows > 1) {
    if (rows < kMostRows) return multiply_rows<Steps, kMostRows - 1>(rows, product);
  }
  multiply_panel<Steps, kMostRows, panels_at_once(kMostRows)>(product);
}

// Cuts rows into the fewest runs that fit the registers, as evenly as may be. If there are several, each has
// more than kFewRows.
struct RowRuns {
  int count;
  int shortest;
  int longer;  // how many have one more

  explicit RowRuns(int rows)
      : count(ceil_div(rows, kRegisterRows)), shortest(rows / count), longer(rows % count) {}
  int length(int run) const { return shortest + (run < longer ? 1 : 0); }
};

}  // namespace baleen::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
