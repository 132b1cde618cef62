// Kernels that make one pass or two along a row.

#if defined(BALEEN_CPU_ROWS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BALEEN_CPU_ROWS_INL_H
#undef BALEEN_CPU_ROWS_INL_H
#else
#define BALEEN_CPU_ROWS_INL_H
#endif

#include "backend/cpu/kernels/vector-inl.h"
#include "ops/wire.h"

HWY_BEFORE_NAMESPACE();
namespace baleen::cpu::HWY_NAMESPACE {

inline void narrow_row(const float* x, int size, float factor, uint16_t* out) {
  int i = 0;
  for (; i + kLanes <= size; i += kLanes) store(hn::Mul(load(x + i), splat(factor)), out + i);
  if (i < size) {
    hn::StoreN(bf16_bits(hn::Mul(hn::LoadN(kF32, x + i, size - i), splat(factor))), kHalfU16, out + i,
               size - i);
  }
}

inline void quantize_int8(const uint16_t* x, int size, int8_t* codes, float* about) {
  // As integers, magnitudes keep their order, and infinities and NaNs are above all others.
  auto largest = hn::Zero(kU16);
  for (int i = 0; i < size; i += 2 * kLanes)
    largest = hn::Max(largest, hn::And(hn::LoadU(kU16, x + i), hn::Set(kU16, 0x7FFF)));
  const float range = from_bf16(hn::ReduceMax(kU16, largest));
  const float scale = std::isfinite(range) ? std::max(range, kSmallestInt8Range) / kInt8Max : NAN;

  const hn::Rebind<int8_t, decltype(kI32)> bytes;
  auto sum = hn::Zero(kI32);
  for (int i = 0; i < size; i += kLanes) {
    const auto some = std::isnan(scale) ? hn::Zero(kI32) : hn::NearestInt(hn::Div(load(x + i), splat(scale)));
    hn::StoreU(hn::DemoteTo(bytes, some), bytes, codes + i);
    sum = hn::Add(sum, some);
  }
  about[Int8Row::kScale] = scale;
  about[Int8Row::kSum] = static_cast<float>(hn::ReduceSum(kI32, sum));
}

inline void add_row(const uint16_t* addend, int size, float factor, float* x) {
  for (int i = 0; i < size; i += kLanes)
    store(hn::MulAdd(load(addend + i), splat(factor), load(x + i)), x + i);
}

template <class Element>
void norm_row(const Element* x, int size, const float* weight, float eps, uint16_t* out) {
  Floats even = hn::Zero(kF32);
  Floats odd = hn::Zero(kF32);
  for (int i = 0; i < size; i += 2 * kLanes) {
    even = hn::MulAdd(load(x + i), load(x + i), even);
    odd = hn::MulAdd(load(x + i + kLanes), load(x + i + kLanes), odd);
  }
  const float mean_square = hn::ReduceSum(kF32, hn::Add(even, odd)) / static_cast<float>(size);
  const Floats factor = splat(1 / std::sqrt(mean_square + eps));
  for (int i = 0; i < size; i += kLanes)
    store(hn::Mul(hn::Mul(load(x + i), factor), load(weight + i)), out + i);
}

// Rounds once on every instruction set.
HWY_INLINE Floats fused_multiply_add(float a, Floats b, Floats c) {
#if HWY_NATIVE_FMA
  return hn::MulAdd(splat(a), b, c);
#else
  float bs[kLanes];
  float cs[kLanes];
  store(b, bs);
  store(c, cs);
  for (int i = 0; i < kLanes; ++i) cs[i] = std::fma(a, bs[i], cs[i]);
  return load(cs);
#endif
}

inline void combine_row(std::span<const CombineTerm> terms, const uint16_t* shared, int size, uint16_t* out) {
  for (int i = 0; i < size; i += kLanes) {
    Floats total = hn::Zero(kF32);
    Floats partial = hn::Zero(kF32);
    for (const CombineTerm& term : terms) {
      partial = fused_multiply_add(term.weight, load(term.values + i), partial);
      if (!term.ends_group) continue;
      total = hn::Add(total, hn::PromoteTo(kF32, hn::DemoteTo(kHalfBf16, partial)));
      partial = hn::Zero(kF32);
    }
    store(shared != nullptr ? hn::Add(total, load(shared + i)) : total, out + i);
  }
}

// The factors of checksum_term rise by the same amount from each word to the next.
inline uint64_t checksum_record(const uint32_t* record, int words) {
  constexpr hn::ScalableTag<uint64_t> kU64;
  constexpr int kFirst = sizeof(Seal::checksum) / sizeof(uint32_t);
  constexpr auto kRise = static_cast<uint32_t>(checksum_term(1, 1) - checksum_term(1, 0));
  auto factors = hn::MulAdd(hn::Iota(kU32, kFirst), hn::Set(kU32, kRise),
                            hn::Set(kU32, static_cast<uint32_t>(checksum_term(1, 0))));
  auto sums = hn::Zero(kU64);
  const auto take = [&](hn::Vec<decltype(kU32)> some) HWY_ATTR {
    sums = hn::Add(sums, hn::Add(hn::MulEven(some, factors), hn::MulOdd(some, factors)));
    factors = hn::Add(factors, hn::Set(kU32, kRise * kLanes));
  };
  int i = kFirst;
  for (; i + kLanes <= words; i += kLanes) take(hn::LoadU(kU32, record + i));
  take(hn::LoadN(kU32, record + i, words - i));
  return hn::ReduceSum(kU64, sums);
}

template <class Element>
void sum_rows(std::span<const void* const> rows, int size, void* out) {
  const auto sum = [&](const auto& read, Element* to) HWY_ATTR {
    Floats total = read(static_cast<const Element*>(rows[0]));
    for (const void* row : rows.subspan(1)) total = hn::Add(total, read(static_cast<const Element*>(row)));
    store(total, to);
  };
  int i = 0;
  for (; i + kLanes <= size; i += kLanes)
    sum([&](const Element* row) HWY_ATTR { return load(row + i); }, static_cast<Element*>(out) + i);
  if (i == size) return;

  Element tail[kLanes] = {};
  sum(
      [&](const Element* row) HWY_ATTR {
        std::copy(row + i, row + size, tail);
        return load(tail);
      },
      tail);
  std::copy_n(tail, size - i, static_cast<Element*>(out) + i);
}

HWY_INLINE void rotate(const Turn& turn, int pair, Floats& a, Floats& b) {
  const Floats cos = load(turn.cos + pair);
  const Floats sin = load(turn.sin + pair);
  const Floats turned = hn::NegMulAdd(b, sin, hn::Mul(a, cos));
  b = hn::MulAdd(a, sin, hn::Mul(b, cos));
  a = turned;
}

inline void rotate_adjacent(const uint16_t* x, const Turn& turn, uint16_t* out) {
  for (int i = 0; i < turn.pairs; i += kLanes) {
    const auto pairs = hn::BitCast(kU32, hn::LoadU(kU16, x + 2 * i));
    Floats a = half_of_pairs(pairs, 0);
    Floats b = half_of_pairs(pairs, 1);
    rotate(turn, i, a, b);
    hn::StoreInterleaved2(bf16_bits(a), bf16_bits(b), kHalfU16, out + 2 * i);
  }
}

inline void rotate_halves(const uint16_t* x, const Turn& turn, uint16_t* out) {
  for (int i = 0; i < turn.pairs; i += kLanes) {
    Floats a = load(x + i);
    Floats b = load(x + turn.pairs + i);
    rotate(turn, i, a, b);
    store(a, out + i);
    store(b, out + turn.pairs + i);
  }
}

}  // namespace baleen::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
