// Attention for rows with keys of their own (attention/decode.h), bound by reading the cache. A block takes
// one split of one row, for 16 query heads that share their keys, in tiles of 32 keys.
//
// A latent's sums are too many for one wave. So each wave scores half the keys over some of the
// channels, all add those up and work out the same softmax, and each mixes its share of the channels.

#include "backend/cuda/portable/mixture.cuh"
#include "backend/cuda/portable/paged_keys.cuh"
#include "backend/cuda/portable/portable.h"

namespace baleen::cuda::portable {
namespace {

using attention::DecodeArgs;

constexpr int kHeads = kFragmentRows;
constexpr int kKeys = 2 * kFragmentRows;

// An entry begins with its key, and has its value from channel kValueStart.
template <int kKey, int kValue, int kValueStart>
struct Entry {
  static constexpr int kKeyWidth = kKey;
  static constexpr int kWidth = std::max(kKey, kValueStart + kValue);
  static constexpr int kThreads = kValue > 128 ? 256 : 4 * Lanes::kCount;
  static constexpr int kWaves = kThreads / Lanes::kCount;
  static constexpr int kRuns = kKey / kRunWidth;
  static constexpr int kWaveFragments = kValue / kFragmentRows / kWaves;
  static constexpr int kFirstValueFragment = kValueStart / kFragmentRows;

  struct Shared {
    Slabs<kKeys, kWidth> tile;
    Slabs<kHeads, kKey> queries;
    Sums<> scores[kWaves][Lanes::kCount];
  };
};

template <class Entry, bool kFp8>
__global__ void __launch_bounds__(Entry::kThreads, 1) decode_kernel(const __grid_constant__ DecodeArgs args) {
  auto& shared = shared_as<typename Entry::Shared>();
  constexpr int kThreads = Entry::kThreads;
  constexpr int kParts = Entry::kWaves / 2;  // of the channels
  let_next_kernel_start();
  const attention::Partials& partials = args.partials;
  const int row = blockIdx.y;
  const int split = blockIdx.z;
  const int keys = args.rows.count_keys(args.rows.positions[row]);
  const int splits = attention::count_splits(partials.splitting, keys);
  if (split >= splits) {
    if (split == 0) wait_for_earlier_kernels();
    return;
  }
  const auto start = [&](int s) {
    return s * attention::count_tiles(keys) / splits * attention::kDecodeKeys;
  };
  const int last_key = min(start(split + 1), keys) - 1;
  const int group = partials.heads / args.kv_heads;
  const int kv_head = blockIdx.x % args.kv_heads;
  const int skipped = blockIdx.x / args.kv_heads * kHeads;
  const int first_head = kv_head * group + skipped;
  const int heads = min(group - skipped, kHeads);
  const int wave = wave_index();

  const auto load_queries = [&] {
    fill<kThreads>(shared.queries, [&](int head, int chunk) {
      return Chunk::at(args.queries[row] + (first_head + min(head, heads - 1)) * Entry::kKeyWidth +
                       chunk * kChunkWidth);
    });
  };
  Mixture<Entry::kWaveFragments> mixture;
  const auto attend = [&](int key) {
    Sums<> part = {};
#pragma unroll
    for (int i = 0; i < Entry::kRuns; i += kParts) {
      const int run = i + wave / 2;
      if (i + kParts <= Entry::kRuns || run < Entry::kRuns)
        multiply_add_bf16(part, shared.queries.left(0, run), shared.tile.right(wave % 2, run));
    }
    shared.scores[wave][wave_lane()] = part;
    __syncthreads();
    Sums<> scores[2] = {};
#pragma unroll
    for (int other = 0; other < Entry::kWaves; ++other) {
      const Sums<> theirs = shared.scores[other][wave_lane()];
      for_each_own([&](int own, int i) { scores[other % 2].at[own][i] += theirs.at[own][i]; });
    }
    hide_after(scores, [&](int /*own*/) { return last_key - key; });
    mixture.add(scores, args.scale, [&](int fragment, int run) {
      return shared.tile.transposed(Entry::kFirstValueFragment + wave * Entry::kWaveFragments + fragment, run,
                                    Depth::kAsSummed);
    });
  };
  PagedKeys<kThreads, kKeys, Entry::kWidth, kFp8>(args.cache, args.rows, row, kv_head, last_key)
      .for_each(shared.tile, start(split), kKeys, load_queries, attend);

#pragma unroll
  for (int own = 0; own < kOwnRows; ++own) {
    const float total = sum_over_quarters(mixture.lane_total[own]);
    if (left_row(own) >= heads) continue;
    const int slot = partials.slot(row, first_head + left_row(own), split);
    mixture.store(partials.mean(slot) + wave * Entry::kWaveFragments * kFragmentRows, own, total);
    if (wave == 0 && own_quarter() == 0) partials.log_totals[slot] = mixture.largest[own] + __log2f(total);
  }
}

// The first splits, which are never idle, come first.
template <class Entry>
void decode(Queue& queue, const DecodeArgs& args) {
  const int group = args.partials.heads / args.kv_heads;
  const dim3 grid(args.kv_heads * ceil_div(group, kHeads), args.rows.count,
                  args.partials.splitting.max_splits);
  queue.launch("portable decode", args.cache.fp8 ? decode_kernel<Entry, true> : decode_kernel<Entry, false>,
               {.grid = grid, .block = Entry::kThreads, .shared_bytes = sizeof(typename Entry::Shared)},
               args);
}

}  // namespace

void decode_latent(Queue& queue, const DecodeArgs& args) {
  constexpr int kLatent = LatentShape::kLatent;
  if (args.cache.width == kLatent) return decode<Entry<kLatent, kLatent, 0>>(queue, args);
  decode<Entry<LatentShape::cache_width(), kLatent, 0>>(queue, args);
}

void decode_grouped(Queue& queue, const DecodeArgs& args) {
  if (args.partials.width == 64) return decode<Entry<64, 64, 64>>(queue, args);
  decode<Entry<128, 128, 128>>(queue, args);
}

}  // namespace baleen::cuda::portable
