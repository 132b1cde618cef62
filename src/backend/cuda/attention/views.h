#pragma once

// Activations and the cache as the attention kernels see them.

#include <bit>
#include <cstdint>
#include <numbers>
#include <vector>

#include "backend/cuda/sizes/attention.h"
#include "core/error.h"
#include "ops/attention.h"

namespace baleen::cuda::attention {

struct Rows {
  Bf16* data = nullptr;
  int stride = 0;

  static Rows of(const Matrix& matrix) { return {static_cast<Bf16*>(matrix.data), matrix.stride}; }
  Matrix matrix(int rows, int cols) const { return {data, DType::kBf16, rows, cols, stride}; }
  constexpr Rows from(int row) const { return {(*this)[row], stride}; }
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

struct Fp8Entry {
  uint8_t* first_run = nullptr;  // of kCacheGroup codes
  int run_stride = 0;
  uint8_t* scales = nullptr;  // e8m0, one for each run

  constexpr uint8_t* run(int index) const { return first_run + static_cast<int64_t>(index) * run_stride; }
  constexpr uint8_t* code(int channel) const { return run(channel / kCacheGroup) + channel % kCacheGroup; }
};

// A latent entry is the latent and then the rotated key. A grouped entry is a key head's key and then its
// value. Compressed and indexer entries are one head.
//
// A BF16 page holds its tokens one after another, each with the entries of all key heads. An FP8 page holds
// the first run of codes of all its tokens, then the second, and so on, so that a warp which takes one run of
// eight tokens reads whole cache lines. The scales come last, by key head and then by token.
struct Cache {
  struct Place {
    PageId page;
    int offset;
  };

  std::byte* data = nullptr;
  const PageId* pages = nullptr;
  Divisor page_size{1};
  int shift = 0;    // from tokens to entries
  int entries = 0;  // of a key head in a page
  int width = 0;    // of a token
  int page_bytes = 0;
  bool fp8 = false;
  int page_count = 0;

  static Cache of(const PagedCache& pool, const RowLayout& layout, int width) {
    const size_t token_bytes = cache_token_bytes(pool.fp8 ? DType::kFp8 : DType::kBf16, width);
    return {static_cast<std::byte*>(pool.data),
            layout.pages,
            Divisor(pool.page_size),
            KeyList::of(pool).shift,
            pool.page_entries(),
            width,
            static_cast<int>(token_bytes * pool.page_entries()),
            pool.fp8,
            pool.page_count};
  }

  constexpr Place find(int first_page, int position) const {
    const auto [index, offset] = page_size.divide(position);
    return {pages[first_page + index], offset >> shift};
  }
  constexpr std::byte* start_of(PageId page) const { return data + static_cast<int64_t>(page) * page_bytes; }

#ifdef __CUDACC__
  __device__ __forceinline__ Bf16* bf16_token(Place place) const {
    return reinterpret_cast<Bf16*>(start_of(place.page)) + place.offset * width;
  }
  // An entry has 2, 4, 8 or 9 runs. More than four scales are padded to 16 bytes.
  __device__ __forceinline__ Fp8Entry fp8_entry(Place place, int kv_head, int runs) const {
    auto* page = reinterpret_cast<uint8_t*>(start_of(place.page));
    const int entry = kv_head * entries + place.offset;
    return {.first_run = page + (kv_head * runs * entries + place.offset) * kCacheGroup,
            .run_stride = entries * kCacheGroup,
            .scales = page + entries * width + entry * (runs <= 4 ? runs : 16)};
  }
#endif
};

inline std::vector<HeadStripe> head_stripes(const PagedCache& pool, int heads, int width) {
  const size_t entry = width * (pool.fp8 ? 1 : sizeof(Bf16));
  if (!pool.fp8) return {{.bytes = entry, .repeats = pool.page_entries(), .stride = heads * entry}};
  const size_t codes = pool.page_entries() * entry;
  return {{.bytes = codes}, {.offset = heads * codes, .bytes = codes / kCacheGroup}};
}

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
