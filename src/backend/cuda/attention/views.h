#pragma once

// Activations and the cache as the attention kernels see them.

#include <bit>
#include <cstdint>
#include <numbers>

#include "backend/cuda/sizes/attention.h"
#include "core/error.h"
#include "ops/attention.h"

namespace baleen::cuda::attention {

struct Rows {
  Bf16* data = nullptr;
  int stride = 0;

  static Rows of(const Matrix& matrix) { return {static_cast<Bf16*>(matrix.data), matrix.stride}; }
  constexpr Bf16* operator[](int64_t row) const { return data + row * stride; }
};

// Division by a multiplication. It is exact for every number from 0 to 2^31 - 1.
struct Divisor {
  struct Result {
    int quotient;
    int remainder;
  };

  int value;
  int shift;
  uint64_t inverse;

  constexpr explicit Divisor(int divisor)
      : value(divisor),
        shift(31 + static_cast<int>(std::bit_width(static_cast<uint32_t>(divisor)))),
        inverse((uint64_t{1} << shift) / divisor + 1) {}
  constexpr Result divide(int number) const {
    const auto quotient = static_cast<int>(static_cast<uint32_t>(number) * inverse >> shift);
    return {quotient, number - quotient * value};
  }
};

// A page holds its tokens' entries one after another. A latent entry is the latent and then the rotated key.
// A grouped entry is, for each key head, its key and then its value.
struct Cache {
  Rows entries;
  const PageId* pages = nullptr;
  Divisor page_size{1};

  static Cache of(const PagedCache& pool, const RowLayout& layout, int width) {
    require(!pool.fp8, "CUDA has no kernels for an FP8 cache");
    return {{static_cast<Bf16*>(pool.data), width}, layout.pages, Divisor(pool.page_size)};
  }
  constexpr Bf16* entry(int first_page, int position) const {
    const auto [index, offset] = page_size.divide(position);
    return entries[static_cast<int64_t>(pages[first_page + index]) * page_size.value + offset];
  }
};

// The kernels take exponentials in base 2, and scale a score only after finding the largest.
inline float base2_scale(float softmax_scale) {
  require(softmax_scale > 0, "the softmax scale must be positive, not {}", softmax_scale);
  return softmax_scale * std::numbers::log2e_v<float>;
}

inline void require_scratch(const Scratch& scratch, size_t needed_bytes) {
  require(scratch.size() >= needed_bytes, "attention needs {} bytes of scratch for this step, and has {}",
          needed_bytes, scratch.size());
}

}  // namespace baleen::cuda::attention
