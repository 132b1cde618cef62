// Latent decoding for many heads, from any cache and with any choice of keys. The loader gathers each tile
// row by row. Two tiles and the queries fill the shared memory, so loading, scoring and mixing overlap only
// in part.

#include "backend/cuda/attention/wide_tile.cuh"

namespace baleen::cuda::attention {
namespace {

constexpr int kThreads = (2 + kMixers) * kWarpgroup;
constexpr int kStages = 2;

using Tile = WideTile<sizeof(Slab<8>), sizeof(Slab<kDecodeKeys>)>;

// An entry has kSlabs. If it is a latent, the weights take the place of its rotated keys.
template <int kSlabs>
struct Shared {
  Feed<kSlabs, kSlabs, kWideHeads, kStages, 1, kValueSlabs + 1> feed;
  HeadFactors rescale[kStages];
  HeadFactors inverse_totals[kStages];
  Barrier tile_scored[kStages];

  __device__ __forceinline__ Tile tile(int stage) { return {feed.tile_buffers[stage][0].bytes}; }
};

template <int kSlabs>
__device__ __forceinline__ void score(const DecodeWork& work, Shared<kSlabs>& shared) {
  const auto tiles = shared.feed.tiles();
  uint32_t tile = 0;
  wait_for_earlier_kernels();
  shared.feed.for_each_item(work, [&](const Item& item, int turn) {
    auto& queries = shared.feed.queries().wait_until_filled(turn);
    WideScorer scorer(work, item);
    for (int keys = item.keys(); keys > 0; keys -= kDecodeKeys, ++tile) {
      const int stage = tiles.stage(tile);
      WideScores scores;
      start_product<kSlabs>(scores, queries, 0, tiles.wait_until_filled(tile));
      wgmma_wait<0>();
      pin(scores);
      if (keys <= kDecodeKeys) shared.feed.queries().release(turn);
      scorer.weigh(scores, keys, shared.tile(stage), shared.rescale[stage], shared.inverse_totals[stage]);
      shared.tile_scored[stage].arrive();
    }
  });
}

template <int kSlabs>
__device__ __forceinline__ void mix(const DecodeWork& work, Shared<kSlabs>& shared, int index) {
  const auto tiles = shared.feed.tiles();
  uint32_t tile = 0;
  wait_for_earlier_kernels();
  shared.feed.for_each_item(work, [&](const Item& item, int /*turn*/) {
    WideMixer mixer(index);
    float inverse_totals[2] = {};
    for (int keys = item.keys(); keys > 0; keys -= kDecodeKeys, ++tile) {
      const int stage = tiles.stage(tile);
      shared.tile_scored[stage].wait(tiles.parity(tile));
      inverse_totals[0] = shared.inverse_totals[stage][row_of_half(0)];
      inverse_totals[1] = shared.inverse_totals[stage][row_of_half(1)];
      mixer.add(shared.tile(stage), shared.rescale[stage]);
      tiles.release(tile);
    }
    mixer.store(work.partials, item, inverse_totals);
  });
}

template <int kSlabs, DType kCache>
__global__ void __launch_bounds__(kThreads, 1) wide_decode_kernel(const __grid_constant__ DecodeWork work) {
  auto& shared = shared_memory<Shared<kSlabs>>();
  if (threadIdx.x == kWarpgroup) {
    for (Barrier& scored : shared.tile_scored) scored.init(kWarpgroup);
  }
  if (!shared.feed.open(work, kMixers * kWarpgroup)) return;

  // An FP8 tile passes through the loader's registers.
  constexpr bool kFp8 = kCache == DType::kFp8;
  const int role = warpgroup_index();
  if (role == 0) {
    shrink_registers<kFp8 ? 120 : 64>();
    shared.feed.template load<kCache>(work);
  } else if (role == 1) {
    shrink_registers<kFp8 ? 72 : 96>();
    score(work, shared);
  } else {
    grow_registers<kFp8 ? 160 : 176>();
    mix(work, shared, role - 2);
  }
}

template <int kSlabs>
void decode(Queue& queue, const DecodeArgs& args) {
  const DecodeWork work(args, kWideHeads);
  queue.launch(
      "wide attention decode",
      args.cache.fp8 ? wide_decode_kernel<kSlabs, DType::kFp8> : wide_decode_kernel<kSlabs, DType::kBf16>,
      {.grid = dim3(std::min(work.most_items(), queue.sm_count())),
       .block = kThreads,
       .shared_bytes = sizeof(Shared<kSlabs>)},
      work);
}

}  // namespace

void decode_latent_wide(Queue& queue, const DecodeArgs& args) {
  if (lies_in_boxes(args)) return decode_latent_boxes(queue, args);
  (args.cache.width == CompressedShape::kHeadSize ? decode<kValueSlabs> : decode<kValueSlabs + 1>)(queue,
                                                                                                   args);
}

}  // namespace baleen::cuda::attention
