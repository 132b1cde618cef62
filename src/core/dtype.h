#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace baleen {

// The last three are for weights alone. Two 4-bit values share a byte, the earlier in its low half.
enum class DType : uint8_t {
  kF32,
  kBf16,
  kF16,
  kFp8,    // e4m3fn: largest value 448, no infinity, and 0x7F and 0xFF are NaN
  kInt8,   // two's complement
  kInt4,   // the code minus 8
  kMxfp4,  // a sign in bit 3, and an index into kMxfp4Magnitudes
};

constexpr size_t bits_of(DType dtype) {
  if (dtype == DType::kInt4 || dtype == DType::kMxfp4) return 4;
  return dtype == DType::kF32 ? 32 : dtype == DType::kFp8 || dtype == DType::kInt8 ? 8 : 16;
}
// Not for the 4-bit types.
constexpr size_t size_of(DType dtype) { return bits_of(dtype) / 8; }
// Of an even number of values.
constexpr size_t stored_bytes(DType dtype, size_t count) { return count * bits_of(dtype) / 8; }
// Whether values mean nothing without a scale.
constexpr bool is_quantized(DType dtype) { return bits_of(dtype) <= 8; }
std::string_view name_of(DType dtype);

inline constexpr float kFp8Max = 448.0F;
// FP8 weights have one scale for each 128 x 128 block, and FP8 activations one for each 128 channels of a
// row.
inline constexpr int kFp8Block = 128;
inline constexpr float kInt8Max = 127.0F;
// 4-bit weights have one scale for so many consecutive inputs of a row.
inline constexpr int kNibbleGroup = 32;
inline constexpr float kMxfp4Magnitudes[] = {0.0F, 0.5F, 1.0F, 1.5F, 2.0F, 3.0F, 4.0F, 6.0F};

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
// A byte b of e8m0 is 2^(b - 127), and 255 is NaN. `to_e8m0` takes only such a power.
inline float from_e8m0(uint8_t bits) {
  return std::bit_cast<float>(uint32_t{bits} << 23 | (bits == 0 || bits == 255 ? 1U << 22 : 0));
}
inline uint8_t to_e8m0(float power) { return static_cast<uint8_t>(std::bit_cast<uint32_t>(power) >> 23); }

// Plain conversions of host arrays, for loading and for tests. Integers and MXFP4 saturate.
void widen(DType dtype, const void* from, float* to, size_t count);
void narrow(DType dtype, const float* from, void* to, size_t count);

}  // namespace baleen
