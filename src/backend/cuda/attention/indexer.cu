// Choosing keys. One kernel scores them, fed as decoding is and bound by memory: a tile of keys times all the
// heads of one row. Another, with a block a row, finds the lowest score that is kept, digit by digit, and
// then lists the keys.

#include <cub/block/block_scan.cuh>

#include "backend/cuda/attention/attention.h"
#include "backend/cuda/attention/decode_items.cuh"
#include "backend/cuda/rows/octet.cuh"

namespace baleen::cuda {
namespace attention {
namespace {

constexpr int kHeads = IndexerShape::kMaxHeads;
constexpr int kSlabs = IndexerShape::kHeadSize / kSlabWidth;
constexpr int kScoreThreads = 2 * kWarpgroup;
constexpr int kResidentBlocks = 3;
// No score depends on where a row's keys are split, so that may follow the number of rows.
constexpr int kItemsPerBlock = 4;
constexpr float kDensity = 32;

using ScoreFeed = Feed<kSlabs, kSlabs, kHeads, 3, 1>;

// As score_order gives them.
struct Scores {
  uint32_t* data;
  int64_t pitch;

  constexpr uint32_t* operator[](int row) const { return data + row * pitch; }
};

__device__ __forceinline__ void score(const DecodeWork& work, ScoreFeed& feed, const Matrix& head_weights,
                                      const Scores& out) {
  constexpr int kSums = kHeads / 2;
  uint32_t tile = 0;
  feed.for_each_item(work, [&](const Item& item, int turn) {
    float weights[kSums / 2];
#pragma unroll
    for (int i = 0; i < kSums / 2; ++i) {
      const int head = column_of_sum(i / 2 * 4 + i % 2);
      weights[i] = head < item.heads ? row_of<float>(head_weights, work.rows.first + item.row)[head] : 0;
    }
    auto& queries = feed.queries().wait_until_filled(turn);
    for (int first = item.first_key; first <= item.last_key; first += kDecodeKeys, ++tile) {
      float products[kSums];
      start_product<kSlabs>(products, feed.tiles().wait_until_filled(tile), 0, queries);
      wgmma_wait<0>();
      pin(products);
      feed.tiles().release(tile);
      float sums[2] = {};
#pragma unroll
      for (int i = 0; i < kSums; ++i)
        sums[half_of_sum(i)] = fmaf(fmaxf(products[i], 0), weights[i / 4 * 2 + i % 2], sums[half_of_sum(i)]);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const float total = sum_over_lanes<4>(sums[half]);
        const int key = first + row_of_half(half);
        if (lane_index() % 4 == 0 && key < out.pitch) out[item.row][key] = score_order(total);
      }
    }
    feed.queries().release(turn);
  });
}

template <DType kCache>
__global__ void __launch_bounds__(kScoreThreads, kResidentBlocks)
    score_kernel(const __grid_constant__ DecodeWork work, const Matrix head_weights, const Scores out) {
  auto& feed = shared_memory<ScoreFeed>();
  // Heads that the model lacks are never loaded, and must add nothing.
  auto* chunks = reinterpret_cast<Chunk*>(feed.query_buffers);
  for (int i = threadIdx.x; i < sizeof(feed.query_buffers) / sizeof(Chunk); i += kScoreThreads)
    chunks[i] = {};
  fence_async_proxy();
  wait_for_earlier_kernels();
  if (!feed.open(work, kWarpgroup)) return;
  if (warpgroup_index() == 0) {
    feed.load<kCache>(work);
  } else {
    score(work, feed, head_weights, out);
  }
}

constexpr int kRankThreads = 1024;
constexpr int kDigitBits = 11;
constexpr int kDigits = 1 << kDigitBits;
constexpr int kOwnDigits = kDigits / kRankThreads;

using Scan = cub::BlockScan<int, kRankThreads, cub::BLOCK_SCAN_WARP_SCANS>;

// Scores above `order` are kept, and the first `ties` that equal it.
struct Threshold {
  uint32_t order;
  int ties;
};

struct RankShared {
  int counts[kDigits];
  Threshold found;
  Scan::TempStorage scan;
};

// Each warp goes through its own run of the keys in order, and all its lanes call visit(key, order, present).
template <class Visit>
__device__ __forceinline__ void for_each_key(const uint32_t* orders, int count, Visit visit) {
  constexpr int kAtOnce = 8;
  const int run = ceil_div(count, kRankThreads) * kWarp;
  const int start = threadIdx.x / kWarp * run;
  const int end = min(start + run, count);
  for (int first = start; first < end; first += kAtOnce * kWarp) {
    const auto key = [&](int i) { return first + i * kWarp + lane_index(); };
    uint32_t loaded[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) loaded[i] = key(i) < end ? orders[key(i)] : 0;
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) visit(key(i), loaded[i], key(i) < end);
  }
}

// Over the threads before this one. By the whole block.
__device__ __forceinline__ int sum_before(RankShared& shared, int value) {
  __syncthreads();
  Scan(shared.scan).ExclusiveSum(value, value);
  return value;
}

__device__ __forceinline__ Threshold find_threshold(RankShared& shared, const uint32_t* orders, int count,
                                                    int kept) {
  Threshold so_far = {0, kept};
  for (uint32_t known = 0; known != ~0U;) {
    const int shift = max(32 - __popc(known) - kDigitBits, 0);
    for (int i = threadIdx.x; i < kDigits; i += kRankThreads) shared.counts[i] = 0;
    __syncthreads();
    for_each_key(orders, count, [&](int /*key*/, uint32_t order, bool present) {
      if (present && (order & known) == so_far.order)
        atomicAdd(&shared.counts[(order >> shift) % kDigits], 1);
    });
    __syncthreads();
    const int highest = kDigits - 1 - threadIdx.x * kOwnDigits;
    int own = 0;
    for (int i = 0; i < kOwnDigits; ++i) own += shared.counts[highest - i];
    int wanted = so_far.ties - sum_before(shared, own);
    for (uint32_t i = 0; i < kOwnDigits; ++i) {
      const int here = shared.counts[highest - i];
      if (wanted > 0 && wanted <= here) shared.found = {so_far.order | (highest - i) << shift, wanted};
      wanted -= here;
    }
    __syncthreads();
    so_far = shared.found;
    known = ~0U << shift;
  }
  return so_far;
}

__global__ void __launch_bounds__(kRankThreads)
    rank_kernel(const DecodeRows rows, const Scores scores, int kept, int32_t* chosen) {
  __shared__ RankShared shared;
  let_next_kernel_start();
  wait_for_earlier_kernels();
  const int count = min(rows.count_keys(rows.positions[blockIdx.x]), static_cast<int>(scores.pitch));
  if (count == 0) return;
  const uint32_t* orders = scores[blockIdx.x];
  const Threshold threshold = find_threshold(shared, orders, count, kept);

  int above = 0;
  int equal = 0;
  for_each_key(orders, count, [&](int /*key*/, uint32_t order, bool present) {
    above += present && order > threshold.order;
    equal += present && order == threshold.order;
  });
  above = __shfl_sync(kAllLanes, sum_before(shared, above), 0);
  equal = __shfl_sync(kAllLanes, sum_before(shared, equal), 0);
  int32_t* list = chosen + int64_t{rows.first + static_cast<int>(blockIdx.x)} * kept;
  const uint32_t earlier_lanes = (1U << lane_index()) - 1;
  for_each_key(orders, count, [&](int key, uint32_t order, bool present) {
    const uint32_t higher = __ballot_sync(kAllLanes, present && order > threshold.order);
    const uint32_t tied = __ballot_sync(kAllLanes, present && order == threshold.order);
    const int ties_before = equal + __popc(tied & earlier_lanes);
    if (present && (order > threshold.order || (order == threshold.order && ties_before < threshold.ties)))
      list[above + __popc(higher & earlier_lanes) + min(ties_before, threshold.ties)] = key;
    above += __popc(higher);
    equal += __popc(tied);
  });
}

}  // namespace
}  // namespace attention

void select_keys(Queue& queue, const SelectArgs& args) {
  using namespace attention;
  const IndexerShape& shape = args.shape;
  if (shape.most_keys <= shape.kept) return;
  const size_t pitch = IndexerShape::pitch(shape.most_keys);
  require_scratch(args.scratch, pitch * sizeof(uint32_t));
  const Scores scores = {reinterpret_cast<uint32_t*>(args.scratch.data()), static_cast<int64_t>(pitch)};
  const auto at_once =
      static_cast<int>(std::min<size_t>(args.scratch.size() / (pitch * sizeof(uint32_t)), kDecodeRows));
  const int blocks = kResidentBlocks * queue.sm_count();

  for (int first = 0; first < args.queries.rows; first += at_once) {
    DecodeRows rows = DecodeRows::of(args.layout, KeyList::of(args.cache),
                                     {first, std::min(args.queries.rows - first, at_once)});
    rows.fewest_keys = shape.kept + 1;
    const Splitting splitting = {kDensity, std::max(kItemsPerBlock * blocks / rows.count, 1)};
    const DecodeWork work({.rows = rows,
                           .queries = Rows::of(args.queries).from(first),
                           .cache = Cache::of(args.cache, args.layout, IndexerShape::kHeadSize),
                           .partials = {{splitting, shape.heads}}},
                          kHeads);
    queue.launch("score keys", args.cache.fp8 ? score_kernel<DType::kFp8> : score_kernel<DType::kBf16>,
                 {.grid = dim3(std::min(work.most_items(), blocks)),
                  .block = kScoreThreads,
                  .shared_bytes = sizeof(ScoreFeed)},
                 work, args.weights, scores);
    queue.launch("rank keys", rank_kernel, {.grid = dim3(rows.count), .block = kRankThreads}, rows, scores,
                 shape.kept, args.chosen);
  }
}

}  // namespace baleen::cuda
