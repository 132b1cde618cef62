// Latent decoding for many heads, which the tensor cores bound. An item has 64 heads, as the rows of its
// products. After the loader, a tile passes through three warpgroups:
//
//   the scorer multiplies queries with keys, and leaves the softmax weights in the slab after the values;
//   two mixers multiply weights with latents, each for half of the channels.

#include "backend/cuda/attention/decode_items.cuh"
#include "backend/cuda/attention/softmax.cuh"

namespace baleen::cuda::attention {
namespace {

constexpr int kHeads = kProductRows;
constexpr int kValueSlabs = LatentShape::kLatent / kSlabWidth;
constexpr int kMixers = 2;
constexpr int kThreads = (2 + kMixers) * kWarpgroup;
constexpr int kStages = 2;  // with the queries, they fill the shared memory
constexpr int kScorerBarrier = 1;

// An entry has kSlabs. If it is a latent, the weights take the place of its rotated keys.
template <int kSlabs>
struct Shared {
  Feed<kSlabs, kSlabs, kHeads, kStages, 1, kValueSlabs + 1> feed;
  float rescale[kStages][kHeads];
  float inverse_total[kStages][kHeads];  // with an item's last tile
  Barrier tile_scored[kStages];

  __device__ __forceinline__ Slab<kHeads>& weights(int stage) {
    return feed.tile_buffers[stage][kValueSlabs];
  }
};

template <int kSlabs>
__device__ __forceinline__ void score(const DecodeWork& work, Shared<kSlabs>& shared) {
  const auto tiles = shared.feed.tiles();
  uint32_t tile = 0;
  wait_for_earlier_kernels();
  shared.feed.for_each_item(work, [&](const Item& item, int turn) {
    auto& queries = shared.feed.queries().wait_until_filled(turn);
    RunningSoftmax softmax;
    for (int key = item.first_key; key <= item.last_key; key += kDecodeKeys, ++tile) {
      const int stage = tiles.stage(tile);
      const int last_column = item.last_key - key;
      const bool last_tile = last_column < kDecodeKeys;
      float scores[kDecodeKeys / 2];
      start_product<kSlabs>(scores, queries, 0, tiles.wait_until_filled(tile));
      wgmma_wait<0>();
      pin(scores);
      if (last_tile) shared.feed.queries().release(turn);
      if (last_column < kDecodeKeys - 1) mask_scores(scores, {last_column, last_column});
      float rescale[2];
      softmax.weigh(scores, work.scale, rescale);

      // The other warps may still be reading the keys that the weights replace.
      sync_threads(kScorerBarrier, kWarpgroup);
#pragma unroll
      for (int i = 0; i < kDecodeKeys / 2; i += 2) {
        auto* pairs =
            reinterpret_cast<uint32_t*>(shared.weights(stage).chunk(row_of_half(half_of_sum(i)), i / 4));
        pairs[lane_index() % 4] = pack_bf16(scores[i], scores[i + 1]);
      }
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int head = row_of_half(half);
        const bool writes = lane_index() % 4 == 0;
        if (writes) shared.rescale[stage][head] = rescale[half];
        if (!last_tile) continue;
        const float total = softmax.total(half);
        if (!writes || head >= item.heads) continue;
        shared.inverse_total[stage][head] = __fdividef(1, total);
        work.partials.log_totals[item.slot(work.partials, head)] = softmax.largest[half] + __log2f(total);
      }
      fence_async_proxy();
      shared.tile_scored[stage].arrive();
    }
  });
}

template <int kSlabs>
__device__ __forceinline__ void mix(const DecodeWork& work, Shared<kSlabs>& shared, int mixer) {
  // One instruction cannot name more registers than the block was launched with.
  constexpr int kParts = 2;
  constexpr int kPartWidth = LatentShape::kLatent / kMixers / kParts;
  const auto tiles = shared.feed.tiles();
  uint32_t tile = 0;
  wait_for_earlier_kernels();
  shared.feed.for_each_item(work, [&](const Item& item, int /*turn*/) {
    float sums[kParts][kPartWidth / 2];
#pragma unroll
    for (int part = 0; part < kParts; ++part) clear(sums[part]);
    float inverse_total[2] = {};
    for (int key = item.first_key; key <= item.last_key; key += kDecodeKeys, ++tile) {
      const int stage = tiles.stage(tile);
      shared.tile_scored[stage].wait(tiles.parity(tile));
      const float rescale[2] = {shared.rescale[stage][row_of_half(0)], shared.rescale[stage][row_of_half(1)]};
      inverse_total[0] = shared.inverse_total[stage][row_of_half(0)];
      inverse_total[1] = shared.inverse_total[stage][row_of_half(1)];
      const uint64_t weights = describe(&shared.weights(stage));
#pragma unroll
      for (int part = 0; part < kParts; ++part) {
        scale_rows(sums[part], rescale);
        pin(sums[part]);
        auto* values = &shared.feed.tile_buffers[stage][(mixer * kParts + part) * (kPartWidth / kSlabWidth)];
        wgmma_fence();
#pragma unroll
        for (int k = 0; k < kDecodeKeys; k += kProductDepth) {
          wgmma_bf16<gmma::Major::MN>(sums[part], advance(weights, k * sizeof(Bf16)),
                                      describe_transposed(values, k), true);
        }
        wgmma_commit();
      }
      wgmma_wait<0>();
#pragma unroll
      for (int part = 0; part < kParts; ++part) pin(sums[part]);
      tiles.release(tile);
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int head = row_of_half(half);
      Bf16* mean = work.partials.mean(item.slot(work.partials, head));
#pragma unroll
      for (int part = 0; part < kParts; ++part) {
        store_row(head < item.heads ? mean + (mixer * kParts + part) * kPartWidth : nullptr, sums[part], half,
                  inverse_total[half]);
      }
    }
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
  const DecodeWork work(args, kHeads);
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
  (args.cache.width == CompressedShape::kHeadSize ? decode<kValueSlabs> : decode<kValueSlabs + 1>)(queue,
                                                                                                   args);
}

}  // namespace baleen::cuda::attention
