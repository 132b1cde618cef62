// The innermost product: a few rows of input times one block of a panel, with all sums in registers. Lanes
// run along the rows of the weight and inputs are broadcast, so each sum is one chain in order of column,
// with no reduction across lanes whose order could vary.

#if defined(BALEEN_CPU_PANEL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BALEEN_CPU_PANEL_INL_H
#undef BALEEN_CPU_PANEL_INL_H
#else
#define BALEEN_CPU_PANEL_INL_H
#endif

#include <type_traits>

#include "backend/cpu/kernels/steps-inl.h"

HWY_BEFORE_NAMESPACE();
namespace baleen::cpu::HWY_NAMESPACE {

inline constexpr int kRegisterRows = HWY_REGISTERS >= 32 ? kMaxRegisterRows : kMaxRegisterRows / 2;
// So few rows make too few chains to hide the latency of a multiply-add, and take two panels at once.
inline constexpr int kFewRows = 2;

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

// An Intel core fetches ahead by itself within each page that it sees being read, and draws a fifth more from
// memory with eight pages than with two.
template <class Steps>
inline constexpr bool kScatters = HWY_TARGET == HWY_AVX3 && std::is_same_v<Steps, Bf16Steps>;

// Two streams of memory to ask for during a product, `bytes_per_step` further on with each step.
struct Lookahead {
  static constexpr size_t kRuns = 4;
  static constexpr size_t kTurnBytes = 128;

  const std::byte* address = nullptr;
  ptrdiff_t second_stream = 0;  // its distance from the first
  size_t bytes_per_step = 0;
  size_t run_bytes = 0;  // if a product scatters, it cuts each stream into runs that take turns
  size_t passed = 0;

  template <bool kMayScatter>
  const std::byte* next() const {
    if (!kMayScatter || run_bytes == 0) return address + passed;
    const size_t turn = passed / kTurnBytes;
    return address + turn % kRuns * run_bytes + turn / kRuns * kTurnBytes + passed % kTurnBytes;
  }
};

struct PanelProduct {
  const std::byte* inputs = nullptr;  // rows kInputPitchBytes apart
  const void* panel = nullptr;
  size_t panel_pitch = 0;  // elements to the second panel, where there are two
  int depth = 0;           // whole steps, and for 4-bit weights whole groups
  float* sums = nullptr;   // for int8 weights, the bits of integers
  size_t sums_pitch = 0;
  bool add = false;  // to the sums that are there, as 4-bit weights always do
  Lookahead ahead;
  const void* scales = nullptr;  // of a 4-bit panel's first group; the groups are kHalfStrip apart
  size_t scales_pitch = 0;       // elements to those of the second panel
};

template <class Steps, int kRows, int kPanels>
HWY_INLINE void multiply_step(const typename Steps::Input* input, const typename Steps::Element* step,
                              size_t panel_pitch, typename Steps::Sums (&sums)[kRows][2 * kPanels]) {
  constexpr int kPitch = kInputPitchBytes / sizeof(*input);
  HWY_UNROLL(4)
  for (int part = 0; part < Steps::kParts; ++part) {
    typename Steps::Weights weights[2 * kPanels];
    HWY_UNROLL(2)
    for (int p = 0; p < kPanels; ++p) Steps::read(step + p * panel_pitch, part, weights + 2 * p);
    HWY_UNROLL(12)
    for (int r = 0; r < kRows; ++r) {
      const auto x = Steps::broadcast(input + r * kPitch + part * Steps::kLaneColumns);
      HWY_UNROLL(4)
      for (int v = 0; v < 2 * kPanels; ++v) Steps::multiply_add(x, weights[v], sums[r][v]);
    }
  }
}

// A chain is the whole depth, or for 4-bit weights one group, whose sums are then scaled and added in order.
template <class Steps, int kRows, int kPanels>
HWY_NOINLINE void multiply_panel(const PanelProduct& product) {
  using Element = typename Steps::Element;
  using Sums = typename Steps::Sums;
  constexpr hn::DFromV<Sums> kSums;
  constexpr int kVectors = 2 * kPanels;
  constexpr int kStepLines = ceil_div<int>(Steps::kElements * kPanels * sizeof(Element), 2 * 64);
  // Few rows leave room in L1, and a weight that is fetched that far is read a tenth faster.
  constexpr int kMostRowsToL1 = kScatters<Steps> ? 8 : HWY_TARGET == HWY_AVX3_ZEN4 ? kFewRows : 0;
  constexpr int kLocality = kRows <= kMostRowsToL1 ? 3 : 2;

  const auto* input = reinterpret_cast<const typename Steps::Input*>(product.inputs);
  const auto* step = static_cast<const Element*>(product.panel);
  const size_t panel_pitch = product.panel_pitch;
  const int chains = Steps::kGrouped ? product.depth / kNibbleGroup : 1;
  Lookahead ahead = product.ahead;
  for (int chain = 0; chain < chains; ++chain) {
    Sums sums[kRows][kVectors];
    HWY_UNROLL(24)
    for (int i = 0; i < kRows * kVectors; ++i) sums[i % kRows][i / kRows] = hn::Zero(kSums);

    const auto* const end = input + (Steps::kGrouped ? kNibbleGroup : product.depth);
    do {
      const std::byte* const wanted = ahead.next<kScatters<Steps>>();
      HWY_UNROLL(8)
      for (int line = 0; line < kStepLines; ++line) {
        __builtin_prefetch(wanted + 64 * line, 0, kLocality);
        __builtin_prefetch(wanted + ahead.second_stream + 64 * line, 0, kLocality);
      }
      ahead.passed += ahead.bytes_per_step;
      multiply_step<Steps, kRows, kPanels>(input, step, panel_pitch, sums);
      step += Steps::kElements;
      input += Steps::kColumns;
    } while (input != end);

    float* out = product.sums;
    const size_t pitch = product.sums_pitch;
    const auto place = [&](int i) { return out + i % kRows * pitch + i / kRows * kLanes; };
    if constexpr (Steps::kGrouped) {
      const auto* scales = static_cast<const typename Steps::Scale*>(product.scales) + chain * kHalfStrip;
      HWY_UNROLL(4)
      for (int v = 0; v < kVectors; ++v) {
        const Floats scale = load_scales(scales + v / 2 * product.scales_pitch + v % 2 * kLanes);
        HWY_UNROLL(12)
        for (int r = 0; r < kRows; ++r) {
          float* sum = out + r * pitch + v * kLanes;
          store(hn::MulAdd(sums[r][v], scale, load(sum)), sum);
        }
      }
    } else {
      if (product.add) {
        HWY_UNROLL(24)
        for (int i = 0; i < kRows * kVectors; ++i) {
          Sums& sum = sums[i % kRows][i / kRows];
          sum = hn::Add(sum, hn::BitCast(kSums, load(place(i))));
        }
      }
      HWY_UNROLL(24)
      for (int i = 0; i < kRows * kVectors; ++i)
        store(hn::BitCast(kF32, sums[i % kRows][i / kRows]), place(i));
    }
  }
}

constexpr int panels_at_once(int rows) { return rows <= kFewRows ? 2 : 1; }

// Multiplies panels_at_once(rows) panels, or kMostPanels if that is fewer.
template <class Steps, int kMostRows = kRegisterRows, int kMostPanels = 2>
HWY_INLINE void multiply_rows(int rows, const PanelProduct& product) {
  if constexpr (kMostRows > 1) {
    if (rows < kMostRows) return multiply_rows<Steps, kMostRows - 1, kMostPanels>(rows, product);
  }
  multiply_panel<Steps, kMostRows, std::min(panels_at_once(kMostRows), kMostPanels)>(product);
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
