#include "core/dtype.h"

#include <algorithm>
#include <cmath>

namespace baleen {
namespace {

// The magnitude of a small float with these field widths, from its bits without the sign.
template <int kMantissa, int kBias>
float decode(uint32_t bits) {
  constexpr float kSubnormalStep = 1.0F / (1U << (kBias - 1 + kMantissa));
  if (bits < (1U << kMantissa)) return static_cast<float>(bits) * kSubnormalStep;
  return std::bit_cast<float>((bits << (23 - kMantissa)) + ((127U - kBias) << 23));
}

// The inverse of decode, for a finite magnitude that is in range.
template <int kMantissa, int kBias>
uint32_t encode(float magnitude) {
  constexpr int kDropped = 23 - kMantissa;
  if (magnitude < 1.0F / (1U << (kBias - 1))) {
    return static_cast<uint32_t>(std::nearbyint(magnitude * (1U << (kBias - 1 + kMantissa))));
  }
  const uint32_t bits = std::bit_cast<uint32_t>(magnitude) - ((127U - kBias) << 23);
  return (bits + (1U << (kDropped - 1)) - 1 + ((bits >> kDropped) & 1U)) >> kDropped;
}

template <class From, class To>
void convert(const void* from, void* to, size_t count, To (*one)(From)) {
  std::transform(static_cast<const From*>(from), static_cast<const From*>(from) + count, static_cast<To*>(to),
                 one);
}

float from_int8(int8_t code) { return code; }
int8_t to_int8(float value) {
  return static_cast<int8_t>(std::nearbyint(std::clamp(value, -128.0F, kInt8Max)));
}

float from_int4(unsigned code) { return static_cast<float>(code) - 8; }
unsigned to_int4(float value) {
  return static_cast<unsigned>(std::nearbyint(std::clamp(value, -8.0F, 7.0F)) + 8);
}

float from_mxfp4(unsigned code) { return code < 8 ? kMxfp4Magnitudes[code] : -kMxfp4Magnitudes[code - 8]; }
unsigned to_mxfp4(float value) {
  return encode<1, 1>(std::min(std::abs(value), 6.0F)) | (std::signbit(value) ? 8U : 0U);
}

void unpack(const void* from, float* to, size_t count, float (*one)(unsigned)) {
  const auto* pairs = static_cast<const uint8_t*>(from);
  for (size_t i = 0; i < count; ++i) to[i] = one(pairs[i / 2] >> (i % 2 * 4) & 0xFU);
}

void pack(const float* from, void* to, size_t count, unsigned (*one)(float)) {
  auto* pairs = static_cast<uint8_t*>(to);
  for (size_t i = 0; i < count; i += 2)
    pairs[i / 2] = static_cast<uint8_t>(one(from[i]) | one(from[i + 1]) << 4);
}

}  // namespace

std::string_view name_of(DType dtype) {
  constexpr std::string_view kNames[] = {"f32", "bf16", "f16", "fp8", "int8", "int4", "mxfp4"};
  return kNames[static_cast<size_t>(dtype)];
}

float from_f16(uint16_t bits) {
  const uint32_t rest = bits & 0x7FFFU;
  const float magnitude = rest > 0x7C00 ? NAN : rest == 0x7C00 ? INFINITY : decode<10, 15>(rest);
  return (bits & 0x8000U) != 0 ? -magnitude : magnitude;
}

uint16_t to_f16(float value) {
  if (std::isnan(value)) return 0x7E00;
  const uint32_t rest = encode<10, 15>(std::min(std::abs(value), 65536.0F));  // 2^16 encodes as infinity
  return static_cast<uint16_t>(rest | (std::signbit(value) ? 0x8000U : 0U));
}

float from_fp8(uint8_t bits) {
  const uint32_t rest = bits & 0x7FU;
  const float magnitude = rest == 0x7F ? NAN : decode<3, 7>(rest);
  return (bits & 0x80U) != 0 ? -magnitude : magnitude;
}

uint8_t to_fp8(float value) {
  if (std::isnan(value)) return 0x7F;
  return static_cast<uint8_t>(encode<3, 7>(std::min(std::abs(value), kFp8Max)) |
                              (std::signbit(value) ? 0x80U : 0U));
}

void widen(DType dtype, const void* from, float* to, size_t count) {
  switch (dtype) {
    case DType::kF32:
      std::copy_n(static_cast<const float*>(from), count, to);
      return;
    case DType::kBf16:
      return convert(from, to, count, from_bf16);
    case DType::kF16:
      return convert(from, to, count, from_f16);
    case DType::kFp8:
      return convert(from, to, count, from_fp8);
    case DType::kInt8:
      return convert(from, to, count, from_int8);
    case DType::kInt4:
      return unpack(from, to, count, from_int4);
    case DType::kMxfp4:
      return unpack(from, to, count, from_mxfp4);
  }
}

void narrow(DType dtype, const float* from, void* to, size_t count) {
  switch (dtype) {
    case DType::kF32:
      std::copy_n(from, count, static_cast<float*>(to));
      return;
    case DType::kBf16:
      return convert(from, to, count, to_bf16);
    case DType::kF16:
      return convert(from, to, count, to_f16);
    case DType::kFp8:
      return convert(from, to, count, to_fp8);
    case DType::kInt8:
      return convert(from, to, count, to_int8);
    case DType::kInt4:
      return pack(from, to, count, to_int4);
    case DType::kMxfp4:
      return pack(from, to, count, to_mxfp4);
  }
}

}  // namespace baleen
