// Scoring keys, fed as decoding is and bound by memory: a tile of keys times all the heads of one row.

#include "backend/cuda/attention/indexer.h"

#include "backend/cuda/attention/decode_items.cuh"
#include "backend/cuda/rows/octet.cuh"

namespace baleen::cuda::attention {
namespace {

constexpr int kHeads = IndexerShape::kMaxHeads;
constexpr int kSlabs = IndexerShape::kHeadSize / kSlabWidth;
constexpr int kScoreThreads = 2 * kWarpgroup;
constexpr int kResidentBlocks = 3;
// No score depends on where a row's keys are split, so that may follow the number of rows.
constexpr int kItemsPerBlock = 4;
constexpr float kDensity = 32;

using ScoreFeed = Feed<kSlabs, kSlabs, kHeads, 3, 1>;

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

}  // namespace

void score_keys(Queue& queue, const SelectArgs& args, const DecodeRows& rows, const Scores& scores) {
  const int blocks = kResidentBlocks * queue.sm_count();
  const Splitting splitting = {kDensity, std::max(kItemsPerBlock * blocks / rows.count, 1)};
  const DecodeWork work({.rows = rows,
                         .queries = Rows::of(args.queries).from(rows.first),
                         .cache = Cache::of(args.cache, args.layout, IndexerShape::kHeadSize),
                         .partials = {{splitting, args.shape.heads}}},
                        kHeads);
  queue.launch("score keys", args.cache.fp8 ? score_kernel<DType::kFp8> : score_kernel<DType::kBf16>,
               {.grid = dim3(std::min(work.most_items(), blocks)),
                .block = kScoreThreads,
                .shared_bytes = sizeof(ScoreFeed)},
               work, args.weights, scores);
}

}  // namespace baleen::cuda::attention
