#include <algorithm>
#include <cmath>
#include <numeric>

#include "backend/host/rows.h"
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
  KeyChoice choice = {};

  // The positions at which the row's keys were stored.
  std::vector<int> keys_of(int row) const {
    std::vector<int> all;
    for (int p = pool.tokens_per_entry - 1; p <= layout.positions[row]; p += pool.tokens_per_entry)
      all.push_back(p);
    if (choice.window > 0 && std::ssize(all) > choice.window) return {all.end() - choice.window, all.end()};
    if (choice.kept == 0 || std::ssize(all) <= choice.kept) return all;
    std::vector<int> chosen(choice.kept);
    for (int i = 0; i < choice.kept; ++i) chosen[i] = all.at(choice.chosen[row * choice.kept + i]);
    return chosen;
  }

  uint8_t* token(int row, int position) const {
    const auto page = static_cast<size_t>(layout.pages[layout.first_pages[row] + position / pool.page_size]);
    const size_t bytes = cache_token_bytes(pool.fp8 ? DType::kFp8 : DType::kF32, width);
    return static_cast<uint8_t*>(pool.data) +
           (page * pool.page_entries() + position % pool.page_size / pool.tokens_per_entry) * bytes;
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

// Where a head's key and value lie in each entry.
struct Head {
  int key_offset = 0;
  int value_offset = 0;
  int value_width = 0;
  double sink = -INFINITY;
};

// One head of one row.
std::vector<float> attend(std::span<const Cache> caches, int row, std::span<const float> query, float scale,
                          const Head& head) {
  std::vector<std::pair<const Cache*, int>> keys;
  for (const Cache& cache : caches) {
    for (const int position : cache.keys_of(row)) keys.emplace_back(&cache, position);
  }
  std::vector<double> scores;
  scores.reserve(keys.size());
  std::vector<float> room(query.size());
  for (const auto& [cache, position] : keys) {
    const float* key = cache->read(row, position, head.key_offset, room);
    scores.push_back(dot(query.data(), key, static_cast<int>(query.size())) * scale);
  }
  const double largest = std::ranges::max(scores);
  double total = std::exp(head.sink - largest);
  std::vector<double> sums(head.value_width);
  room.resize(head.value_width);
  for (size_t i = 0; i < keys.size(); ++i) {
    const double weight = std::exp(scores[i] - largest);
    const float* value = keys[i].first->read(row, keys[i].second, head.value_offset, room);
    total += weight;
    for (int c = 0; c < head.value_width; ++c) sums[c] += weight * value[c];
  }
  std::vector<float> out(head.value_width);
  for (int c = 0; c < head.value_width; ++c) out[c] = static_cast<float>(sums[c] / total);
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
  const Cache cache{args.layout, args.cache, Shape::cache_width(), args.keys};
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

      const std::vector<float> mixed =
          attend({&cache, 1}, r, query, args.softmax_scale, {.value_width = Shape::kLatent});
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
  const Cache cache{args.layout, args.cache, args.shape.cache_width(), {.window = args.window}};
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
      const Head head{key, key_width + key, size, args.sinks != nullptr ? args.sinks[h] : -INFINITY};
      std::ranges::copy(attend({&cache, 1}, r, query, args.softmax_scale, head), args.out.row<float>(r) + at);
    }
  }
}

void prepare_heads(const HeadsArgs& args) {
  for (int r = 0; r < args.rows.rows; ++r) {
    const std::vector<float> entry = host::prepare_heads(args, r);
    if (!entry.empty()) Cache{args.layout, args.cache, args.size}.store(r, entry);
  }
}

void pool(const PoolArgs& args) {
  for (int r = 0; r < args.out.rows; ++r) host::keep_for_pooling(args, r);
  for (int r = 0; r < args.out.rows; ++r) host::pool(args, r);
}

void select_keys(const SelectArgs& args) {
  constexpr int kSize = IndexerShape::kHeadSize;
  const Cache cache{args.layout, args.cache, kSize};
  for (int r = 0; r < args.queries.rows; ++r) {
    const std::vector<int> positions = cache.keys_of(r);
    if (std::ssize(positions) <= args.shape.kept) continue;
    std::vector<uint32_t> scores;
    for (const int position : positions) {
      float room[kSize];
      const float* key = cache.read(r, position, 0, room);
      double score = 0;
      for (int h = 0; h < args.shape.heads; ++h)
        score += args.weights.row<float>(r)[h] *
                 std::max(dot(args.queries.row<float>(r) + h * kSize, key, kSize), 0.0);
      scores.push_back(score_order(static_cast<float>(score)));
    }
    std::vector<int32_t> order(scores.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](int32_t key) { return scores[key]; });
    order.resize(args.shape.kept);
    std::ranges::sort(order);
    std::ranges::copy(order, args.chosen + r * args.shape.kept);
  }
}

void compressed_attention(const CompressedAttentionArgs& args) {
  constexpr int kSize = CompressedShape::kHeadSize;
  const Cache caches[] = {{args.recent.layout, args.recent.cache, kSize, args.recent.keys},
                          {args.pooled.layout, args.pooled.cache, kSize, args.pooled.keys}};
  const std::span sources(caches, args.pooled.cache.data != nullptr ? 2 : 1);
  prepare_heads(args.query_heads());
  for (const int r : real_rows(args.recent.layout, args.out)) {
    for (int h = 0; h < args.shape.heads; ++h) {
      std::vector<float> out = attend(sources, r, {args.queries.row<float>(r) + h * kSize, kSize},
                                      args.softmax_scale, {.value_width = kSize, .sink = args.sinks[h]});
      rotate(&out[kSize - HeadsArgs::kRotary], HeadsArgs::kRotary, Pairing::kAdjacent, args.rotary,
             -args.recent.layout.positions[r]);
      std::ranges::copy(out, args.out.row<float>(r) + h * kSize);
    }
  }
}

}  // namespace baleen::reference
