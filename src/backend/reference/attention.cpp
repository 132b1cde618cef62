#include <algorithm>
#include <cmath>

#include "backend/reference/operations.h"

namespace baleen::reference {
namespace {

// NaN if a value is not finite.
float scale_of(std::span<const float> run) {
  float scale = kSmallestCacheScale;
  for (const float value : run) {
    if (!std::isfinite(value)) return NAN;
    while (std::abs(value) > kFp8Max * scale) scale *= 2;
  }
  return scale;
}

// A cache whose pages are plain rows: of `width` floats, or of as many FP8 codes and then their scales.
struct Cache {
  const RowLayout& layout;
  const PagedCache& pool;
  int width;

  uint8_t* token(int row, int position) const {
    const auto page = static_cast<size_t>(layout.pages[layout.first_pages[row] + position / pool.page_size]);
    const size_t bytes = cache_token_bytes(pool.fp8 ? DType::kFp8 : DType::kF32, width);
    return static_cast<uint8_t*>(pool.data) + (page * pool.page_size + position % pool.page_size) * bytes;
  }

  void store(int row, std::span<const float> entry) const {
    uint8_t* stored = token(row, layout.positions[row]);
    if (!pool.fp8) return narrow(DType::kF32, entry.data(), stored, width);
    for (int first = 0; first < width; first += kCacheGroup) {
      const float scale = scale_of(entry.subspan(first, kCacheGroup));
      stored[width + first / kCacheGroup] = to_e8m0(scale);
      for (int c = first; c < first + kCacheGroup; ++c) stored[c] = to_fp8(entry[c] / scale);
    }
  }

  // Channels of an entry, from `first` on. They may be left in `room`.
  const float* read(int row, int position, int first, std::span<float> room) const {
    const uint8_t* stored = token(row, position);
    if (!pool.fp8) return reinterpret_cast<const float*>(stored) + first;
    widen(DType::kFp8, stored + first, room.data(), room.size());
    for (size_t c = 0; c < room.size(); ++c) room[c] *= from_e8m0(stored[width + (first + c) / kCacheGroup]);
    return room.data();
  }
};

enum class Pairing : uint8_t { kAdjacent, kHalves };

void rotate(float* x, int width, Pairing pairing, const Rotary& rotary, int position) {
  for (int i = 0; i < width / 2; ++i) {
    float& a = x[pairing == Pairing::kAdjacent ? 2 * i : i];
    float& b = x[pairing == Pairing::kAdjacent ? 2 * i + 1 : i + width / 2];
    const double angle = static_cast<float>(position) * rotary.frequencies[i];
    const double cos = std::cos(angle) * rotary.magnitude;
    const double sin = std::sin(angle) * rotary.magnitude;
    const auto turned = static_cast<float>(a * cos - b * sin);
    b = static_cast<float>(b * cos + a * sin);
    a = turned;
  }
}

// One head of one row, whose key and value begin at these offsets of each cache entry.
std::vector<float> attend(const Cache& cache, int row, std::span<const float> query, float scale,
                          int key_offset, int value_offset, int value_width) {
  std::vector<double> scores(cache.layout.positions[row] + 1);
  std::vector<float> room(query.size());
  for (int p = 0; p < std::ssize(scores); ++p) {
    const float* key = cache.read(row, p, key_offset, room);
    scores[p] = dot(query.data(), key, static_cast<int>(query.size())) * scale;
  }
  const double largest = std::ranges::max(scores);
  double total = 0;
  std::vector<double> sums(value_width);
  room.resize(value_width);
  for (int p = 0; p < std::ssize(scores); ++p) {
    const double weight = std::exp(scores[p] - largest);
    const float* value = cache.read(row, p, value_offset, room);
    total += weight;
    for (int c = 0; c < value_width; ++c) sums[c] += weight * value[c];
  }
  std::vector<float> out(value_width);
  for (int c = 0; c < value_width; ++c) out[c] = static_cast<float>(sums[c] / total);
  return out;
}

// Zeroes the output of padding rows and returns the others.
std::vector<int> real_rows(const RowLayout& layout, const Matrix& out) {
  std::vector<int> rows;
  for (int r = 0; r < out.rows; ++r) {
    if (layout.positions[r] >= 0) {
      rows.push_back(r);
    } else {
      std::fill_n(out.row<float>(r), out.cols, 0.0F);
    }
  }
  return rows;
}

}  // namespace

// The absorbed form, for both roles.
void latent_attention(const LatentAttentionArgs& args) {
  using Shape = LatentShape;
  const Weight& up = static_cast<const Latent&>(*args.weights).up;
  const Cache cache{args.layout, args.cache, Shape::cache_width()};
  const std::vector<int> rows = real_rows(args.layout, args.out);

  for (const int r : rows) {
    float entry[Shape::cache_width()];
    rms_norm(args.latents.row<float>(r), args.norm_weight, args.norm_eps, Shape::kLatent, entry);
    std::copy_n(args.latents.row<float>(r) + Shape::kLatent, Shape::kRotary, entry + Shape::kLatent);
    rotate(entry + Shape::kLatent, Shape::kRotary, Pairing::kAdjacent, args.rotary, args.layout.positions[r]);
    cache.store(r, entry);
  }
  for (const int r : rows) {
    for (int h = 0; h < args.weights->shape.heads; ++h) {
      const float* head = args.queries.row<float>(r) + h * (Shape::kUnrotated + Shape::kRotary);
      const int key_rows = h * (Shape::kUnrotated + Shape::kValue);
      double absorbed[Shape::kLatent] = {};
      for (int i = 0; i < Shape::kUnrotated; ++i) {
        const float* key_row = up.row(key_rows + i);
        for (int c = 0; c < Shape::kLatent; ++c) absorbed[c] += static_cast<double>(head[i]) * key_row[c];
      }
      std::vector<float> query(std::begin(absorbed), std::end(absorbed));
      query.insert(query.end(), head + Shape::kUnrotated, head + Shape::kUnrotated + Shape::kRotary);
      rotate(&query[Shape::kLatent], Shape::kRotary, Pairing::kAdjacent, args.rotary,
             args.layout.positions[r]);

      const std::vector<float> mixed = attend(cache, r, query, args.softmax_scale, 0, 0, Shape::kLatent);
      for (int i = 0; i < Shape::kValue; ++i) {
        args.out.row<float>(r)[h * Shape::kValue + i] =
            static_cast<float>(dot(up.row(key_rows + Shape::kUnrotated + i), mixed.data(), Shape::kLatent));
      }
    }
  }
}

void grouped_attention(const GroupedAttentionArgs& args) {
  const auto [heads, kv_heads, size] = args.shape;
  const int key_width = kv_heads * size;
  const Cache cache{args.layout, args.cache, args.shape.cache_width()};
  const std::vector<int> rows = real_rows(args.layout, args.out);

  for (const int r : rows) {
    std::vector<float> entry(cache.width);
    std::copy_n(args.keys.row<float>(r), key_width, entry.begin());
    std::copy_n(args.values.row<float>(r), key_width, entry.begin() + key_width);
    for (int at = 0; at < key_width; at += size) {
      rotate(&entry[at], size, Pairing::kHalves, args.rotary, args.layout.positions[r]);
    }
    cache.store(r, entry);
  }
  for (const int r : rows) {
    for (int h = 0; h < heads; ++h) {
      const int at = h * size;
      std::vector<float> query(args.queries.row<float>(r) + at, args.queries.row<float>(r) + at + size);
      rotate(query.data(), size, Pairing::kHalves, args.rotary, args.layout.positions[r]);
      const int key = h / (heads / kv_heads) * size;
      std::ranges::copy(attend(cache, r, query, args.softmax_scale, key, key_width + key, size),
                        args.out.row<float>(r) + at);
    }
  }
}

}  // namespace baleen::reference
