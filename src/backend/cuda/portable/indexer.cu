// Scoring keys, bound by reading them. A block takes some tiles of 64 keys of one row, and each wave 16 keys
// of a tile by all the heads.

#include "backend/cuda/attention/indexer.h"

#include "backend/cuda/portable/paged_keys.cuh"
#include "backend/cuda/portable/portable.h"

namespace baleen::cuda::portable {
namespace {

using namespace attention;

constexpr int kWaves = 4;
constexpr int kThreads = kWaves * Lanes::kCount;
constexpr int kKeys = kWaves * kFragmentRows;
constexpr int kSize = IndexerShape::kHeadSize;
constexpr int kHeadFragments = IndexerShape::kMaxHeads / kFragmentRows;
// No score depends on which block made it, so the grid may follow the number of rows.
constexpr int kBlocksAMultiprocessor = 8;

struct Shared {
  Slabs<kKeys, kSize> tile;
  Slabs<IndexerShape::kMaxHeads, kSize> queries;
};

struct ScoreArgs {
  DecodeRows rows;
  Cache cache;
  Rows queries;    // the step's
  Matrix weights;  // likewise
  Scores out;
};

template <bool kFp8>
__global__ void __launch_bounds__(kThreads) score_kernel(const __grid_constant__ ScoreArgs args) {
  auto& shared = shared_as<Shared>();
  let_next_kernel_start();
  wait_for_earlier_kernels();
  const int row = blockIdx.y;
  const int heads = args.weights.cols;
  const int keys = min(args.rows.count_keys(args.rows.positions[row]), static_cast<int>(args.out.pitch));
  const int first_key = blockIdx.x * kKeys;
  if (first_key >= keys) return;

  float weights[kHeadFragments][4];
  const auto load_heads = [&] {
    fill<kThreads>(shared.queries, [&](int head, int chunk) {
      return head < heads
                 ? Chunk::at(args.queries[args.rows.first + row] + head * kSize + chunk * kChunkWidth)
                 : Chunk{};
    });
#pragma unroll
    for (int i = 0; i < 4 * kHeadFragments; ++i) {
      const int head = i / 4 * kFragmentRows + own_column(i % 4);
      weights[i / 4][i % 4] = head < heads ? row_of<float>(args.weights, args.rows.first + row)[head] : 0;
    }
  };
  const auto score = [&](int key) {
    Sums<> products[kHeadFragments] = {};
#pragma unroll
    for (int run = 0; run < kSize / kRunWidth; ++run) {
      const Fragment own_keys = shared.tile.left(wave_index(), run);
#pragma unroll
      for (int f = 0; f < kHeadFragments; ++f)
        multiply_add_bf16(products[f], own_keys, shared.queries.right(f, run));
    }
#pragma unroll
    for (int own = 0; own < kOwnRows; ++own) {
      float sum = 0;
#pragma unroll
      for (int i = 0; i < 4 * kHeadFragments; ++i)
        sum = fmaf(fmaxf(products[i / 4].at[own][i % 4], 0), weights[i / 4][i % 4], sum);
      sum = sum_over_quarters(sum);
      if (own_quarter() == 0)
        args.out[row][key + wave_index() * kFragmentRows + left_row(own)] = score_order(sum);
    }
  };
  PagedKeys<kThreads, kKeys, kSize, kFp8>(args.cache, args.rows, row, 0, keys - 1)
      .for_each(shared.tile, first_key, gridDim.x * kKeys, load_heads, score);
}

}  // namespace

void score_keys(Queue& queue, const SelectArgs& args, const DecodeRows& rows, const Scores& scores) {
  static_assert(IndexerShape::pitch(1) % kKeys == 0);
  const int blocks = std::clamp(kBlocksAMultiprocessor * queue.sm_count() / rows.count, 1,
                                static_cast<int>(scores.pitch / kKeys));
  queue.launch(
      "portable score keys", args.cache.fp8 ? score_kernel<true> : score_kernel<false>,
      {.grid = dim3(blocks, rows.count), .block = kThreads, .shared_bytes = sizeof(Shared)},
      {rows, Cache::of(args.cache, args.layout, kSize), Rows::of(args.queries), args.weights, scores});
}

}  // namespace baleen::cuda::portable
