#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace baleen {

// kFp8 is e4m3fn: largest value 448, no infinity, and 0x7F and 0xFF are NaN.
enum class DType : uint8_t { kF32, kBf16, kF16, kFp8 };

constexpr size_t size_of(DType dtype) { return dtype == DType::kF32 ? 4 : dtype == DType::kFp8 ? 1 : 2; }
std::string_view name_of(DType dtype);

inline constexpr float kFp8Max = 448.0F;
// FP8 weights have one scale for each 128 x 128 block, and FP8 activations one for each 128 channels of a
// row.
inline constexpr int kFp8Block = 128;

// Narrowing rounds to nearest, ties to even. FP8 saturates at 448.
inline float from_bf16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }
inline uint16_t to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if ((bits & 0x7FFFFFFFU) > 0x7F800000U) return 0x7FC0;
  return static_cast<uint16_t>((bits + 0x7FFFU + ((bits >> 16) & 1U)) >> 16);
}
float from_f16(uint16_t bits);
uint16_t to_f16(float value);
float from_fp8(uint8_t bits);
uint8_t to_fp8(float value);

// Plain conversions of host arrays, for loading and for tests.
void widen(DType dtype, const void* from, float* to, size_t count);
void narrow(DType dtype, const float* from, void* to, size_t count);

}  // namespace baleen
