// How a product reads each dtype, and what it multiplies with.
//
// An arithmetic says what a 32-bit lane holds of one row: kLaneColumns adjacent values of type Input. A kind
// of steps adds how its weights become such lanes: a step is kColumns columns in kElements elements, and
// read(step, part, out) gives its `part`th run of kLaneColumns columns, as two vectors.

#if defined(BALEEN_CPU_STEPS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BALEEN_CPU_STEPS_INL_H
#undef BALEEN_CPU_STEPS_INL_H
#else
#define BALEEN_CPU_STEPS_INL_H
#endif

#include <array>
#include <type_traits>

#include "backend/cpu/kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace baleen::cpu::HWY_NAMESPACE {

inline constexpr int kPanelRows = 2 * kLanes;
inline constexpr bool kByteDot = HWY_TARGET == HWY_AVX3_ZEN4;
inline constexpr bool kWordLookup = HWY_TARGET == HWY_AVX3_ZEN4 || HWY_TARGET == HWY_AVX3;

inline constexpr hn::ScalableTag<uint8_t> kU8;
inline constexpr hn::ScalableTag<int8_t> kI8;
inline constexpr hn::ScalableTag<int16_t> kI16;
using Ints = hn::Vec<decltype(kI32)>;
using Bytes = hn::Vec<decltype(kU8)>;
using Pairs = hn::Vec<decltype(kU32)>;  // of BF16 values

HWY_INLINE Pairs splat_lane(const void* from) {
  uint32_t lane = 0;
  hwy::CopyBytes<4>(static_cast<const std::byte*>(from), &lane);
  return hn::Set(kU32, lane);
}

struct F32Arithmetic {
  using Input = float;
  using Weights = Floats;
  using Sums = Floats;
  static HWY_INLINE Floats broadcast(const float* input) { return splat(*input); }
  static HWY_INLINE void multiply_add(Floats x, Floats weights, Floats& sums) {
    accumulate(x, weights, sums);
  }
};

struct Bf16Arithmetic {
  using Input = uint16_t;
  using Weights = Pairs;
  using Sums = Floats;
  static HWY_INLINE Pairs broadcast(const uint16_t* input) { return splat_lane(input); }
  static HWY_INLINE void multiply_add(Pairs x, Pairs weights, Floats& sums) {
    Floats unused = hn::Zero(kF32);
    sums =
        hn::ReorderWidenMulAccumulate(kF32, hn::BitCast(kBf16, x), hn::BitCast(kBf16, weights), sums, unused);
  }
};

struct ByteArithmetic {
  using Input = int8_t;
  using Weights = Bytes;
  using Sums = Ints;
  static HWY_INLINE auto broadcast(const int8_t* input) { return hn::BitCast(kI8, splat_lane(input)); }
  static HWY_INLINE void multiply_add(hn::Vec<decltype(kI8)> x, Bytes weights, Ints& sums) {
#if HWY_TARGET == HWY_AVX3_ZEN4
    // Given the intrinsic, GCC copies and spills the sums, which costs half the speed.
    asm("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(weights.raw), "v"(x.raw));
#else
    sums = hn::SumOfMulQuadAccumulate(kI32, weights, x, sums);
#endif
  }
};

struct WordArithmetic {
  using Input = int16_t;
  using Weights = hn::Vec<decltype(kI16)>;
  using Sums = Ints;
  static HWY_INLINE Weights broadcast(const int16_t* input) { return hn::BitCast(kI16, splat_lane(input)); }
  static HWY_INLINE void multiply_add(Weights x, Weights weights, Ints& sums) {
    const Ints products = hn::WidenMulPairwiseAdd(kI32, x, weights);
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
    asm volatile("vpaddd %1, %0, %0" : "+v"(sums.raw) : "v"(products.raw));  // as in accumulate
#else
    sums = hn::Add(sums, products);
#endif
  }
};

// The fastest way to multiply values that BF16 holds.
using NarrowArithmetic = std::conditional_t<kDot, Bf16Arithmetic, F32Arithmetic>;

template <class Arithmetic, class Stored, DType kDtype>
struct StepsOf : Arithmetic {
  using Element = Stored;
  static constexpr DType kStoredType = kDtype;
  static constexpr int kLaneColumns = 4 / sizeof(typename Arithmetic::Input);
  static constexpr int kColumns = step_columns(kDtype);
  static constexpr int kParts = kColumns / kLaneColumns;
  static constexpr int kElements = stored_bytes(kDtype, kColumns* kPanelRows) / sizeof(Stored);
  static constexpr bool kGrouped = bits_of(kDtype) == 4;  // each kNibbleGroup columns have their own scales
};

// A vector of pairs is one part for a dot product, and otherwise two.
HWY_INLINE void take_part(Pairs pairs, int /*part*/, Pairs& out) { out = pairs; }
HWY_INLINE void take_part(Pairs pairs, int part, Floats& out) { out = half_of_pairs(pairs, part % 2); }

// Hides from the compiler that two parts load the same vectors: there are no registers to keep them in.
template <class Element>
HWY_INLINE const Element* afresh(const Element* step, int part) {
  if (part > 0) asm("" : "+r"(step));
  return step;
}

struct F32Steps : StepsOf<F32Arithmetic, float, DType::kF32> {
  static HWY_INLINE void read(const float* step, int part, Floats* out) {
    out[0] = load(step + part * kPanelRows);
    out[1] = load(step + part * kPanelRows + kLanes);
  }
};

struct Bf16Steps : StepsOf<NarrowArithmetic, uint16_t, DType::kBf16> {
  static HWY_INLINE void read(const uint16_t* step, int part, Weights* out) {
    step = afresh(step, part);
    take_part(hn::BitCast(kU32, hn::Load(kU16, step)), part, out[0]);
    take_part(hn::BitCast(kU32, hn::Load(kU16, step + kPanelRows)), part, out[1]);
  }
};

HWY_INLINE Floats widen_f16(hn::Vec<decltype(kHalfU16)> bits) {
  return hn::PromoteTo(kF32, hn::BitCast(hn::Rebind<hwy::float16_t, decltype(kF32)>(), bits));
}

struct F16Steps : StepsOf<F32Arithmetic, uint16_t, DType::kF16> {
  static HWY_INLINE void read(const uint16_t* step, int part, Floats* out) {
    out[0] = widen_f16(hn::Load(kHalfU16, step + part * kPanelRows));
    out[1] = widen_f16(hn::Load(kHalfU16, step + part * kPanelRows + kLanes));
  }
};

HWY_INLINE void join_bytes(Bytes low, Bytes high, Pairs* out) {
  out[0] = hn::BitCast(kU32, hn::InterleaveLower(kU8, low, high));
  out[1] = hn::BitCast(kU32, hn::InterleaveUpper(kU8, low, high));
}

struct Fp8Steps : StepsOf<NarrowArithmetic, int8_t, DType::kFp8> {
  // What the values that are read must be multiplied by.
  static constexpr float kFactor = kDot ? 1.0F : 256.0F;

  // A code's sign and other bits, moved to their places in an F16, are its value / 256, subnormals included.
  static HWY_INLINE void read(const int8_t* step, int part, Floats* out) {
    const auto codes =
        hn::PromoteTo(kI16, hn::Load(hn::Rebind<int8_t, decltype(kI16)>(), step + part * kPanelRows));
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

  static HWY_INLINE void read(const int8_t* step, int /*part*/, Pairs* out) {
    const Bytes codes = hn::Load(kU8, reinterpret_cast<const uint8_t*>(step));
    const Bytes sign = hn::Set(kU8, 0x80);
    const auto index = hn::IndicesFromVec(kU8, hn::AndNot(sign, codes));
    const uint8_t* table = kTable.data();
    const Bytes low = hn::TwoTablesLookupLanes(kU8, hn::Load(kU8, table), hn::Load(kU8, table + 64), index);
    const Bytes high =
        hn::TwoTablesLookupLanes(kU8, hn::Load(kU8, table + 128), hn::Load(kU8, table + 192), index);
    join_bytes(low, hn::OrAnd(high, sign, codes), out);
  }
#endif
};

// A lane holds four columns. Without a dot product of bytes, the even ones are a part and the odd another.
struct Int8Steps
    : StepsOf<std::conditional_t<kByteDot, ByteArithmetic, WordArithmetic>, uint8_t, DType::kInt8> {
  static HWY_INLINE void read(const uint8_t* step, int /*part*/, Bytes* out) {
    out[0] = hn::Load(kU8, step);
    out[1] = hn::Load(kU8, step + kElements / 2);
  }
  static HWY_INLINE void read(const uint8_t* step, int part, WordArithmetic::Weights* out) {
    step = afresh(step, part);
    HWY_UNROLL(2)
    for (int v = 0; v < 2; ++v) {
      const auto words = hn::BitCast(kU16, hn::Load(kU8, step + v * kElements / 2));
      out[v] = hn::BitCast(kI16, part == 0 ? hn::And(words, hn::Set(kU16, 0xFF)) : hn::ShiftRight<8>(words));
    }
  }
};

// A step is one vector. Its codes are looked up as BF16, and their scales are left for the sums.
template <DType kDtype>
struct NibbleSteps : StepsOf<NarrowArithmetic, uint8_t, kDtype> {
  using Scale = std::conditional_t<kDtype == DType::kMxfp4, uint8_t, uint16_t>;

  struct alignas(64) Tables {
    uint16_t words[32];  // twice over, so that the bit above a code does not matter
    uint8_t low[16];
    uint8_t high[16];
  };
  static constexpr Tables kTables = [] {
    Tables tables{};
    for (int code = 0; code < 16; ++code) {
      const float value = kDtype == DType::kInt4 ? static_cast<float>(code - 8)
                                                 : kMxfp4Magnitudes[code % 8] * (code < 8 ? 1.0F : -1.0F);
      const uint32_t bits = std::bit_cast<uint32_t>(value) >> 16;
      tables.words[code] = tables.words[16 + code] = bits;
      tables.low[code] = bits & 0xFF;
      tables.high[code] = bits >> 8;
    }
    return tables;
  }();

  // Columns 0 and 1, or 2 and 3.
  static HWY_INLINE void pairs(const uint8_t* step, int which, Pairs* out) {
    const auto codes = hn::BitCast(kU16, hn::Load(kU8, step));
#if HWY_TARGET == HWY_AVX3_ZEN4 || HWY_TARGET == HWY_AVX3
    // The instruction reads five bits of each index. Highway's form of it wants the others cleared.
    const auto table = hn::Load(kU16, kTables.words);
    HWY_UNROLL(2)
    for (int v = 0; v < 2; ++v)
      out[v] = Pairs{_mm512_permutexvar_epi16(hn::ShiftRightSame(codes, 8 * which + 4 * v).raw, table.raw)};
#else
    const Bytes index = hn::And(hn::BitCast(kU8, hn::ShiftRightSame(codes, 4 * which)), hn::Set(kU8, 0xF));
    join_bytes(hn::TableLookupBytes(hn::LoadDup128(kU8, kTables.low), index),
               hn::TableLookupBytes(hn::LoadDup128(kU8, kTables.high), index), out);
#endif
  }

  static HWY_INLINE void read(const uint8_t* step, int part, NarrowArithmetic::Weights* out) {
    Pairs both[2];
    pairs(step, kDot ? part : part / 2, both);
    take_part(both[0], part, out[0]);
    take_part(both[1], part, out[1]);
  }
};

// 4-bit codes and their scales, each widened to F32 for many rows to share.
struct WidenedNibbleSteps : F32Steps {
  using Scale = float;
  static constexpr bool kGrouped = true;
};

// Of e8m0, whose byte 0 comes out as zero; of BF16; or of F32.
template <class Scale>
HWY_INLINE Floats load_scales(const Scale* scales) {
  if constexpr (sizeof(Scale) == 1) {
    const auto bytes = hn::LoadU(hn::Rebind<uint8_t, decltype(kU32)>(), scales);
    return hn::BitCast(kF32, hn::ShiftLeft<23>(hn::PromoteTo(kU32, bytes)));
  } else {
    return load(scales);
  }
}

}  // namespace baleen::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
