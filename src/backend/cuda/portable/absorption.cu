// Both kernels are bound by latency. So a block has its 32 KiB of kv_b_proj in shared memory before the
// kernel ahead of it ends, and then takes 16 rows at a time.

#include "backend/cuda/portable/absorption.h"

#include "backend/cuda/attention/fp8_cache.cuh"
#include "backend/cuda/attention/merge.cuh"
#include "backend/cuda/attention/rotary.cuh"
#include "backend/cuda/attention/up_chunks.cuh"
#include "backend/cuda/portable/slabs.cuh"

namespace baleen::cuda::portable {
namespace {

using namespace attention;

constexpr int kLatent = LatentShape::kLatent;
constexpr int kEntryWidth = LatentShape::cache_width();
constexpr int kUnrotated = LatentShape::kUnrotated;
constexpr int kQueryWidth = kUnrotated + LatentShape::kRotary;
constexpr int kPairs = LatentShape::kRotary / 2;
constexpr int kPerLane = kLatent / kWarp;

constexpr int kThreads = kFragmentRows * kWarp;  // a warp for each row
constexpr int kParts = 4;                        // the blocks that share a head
static_assert(kPairs == kWarp);

// The rows of kv_b_proj from `first_row` on, and its columns from `first_column` on.
template <int kRows, int kWidth>
__device__ __forceinline__ void stage(Slabs<kRows, kWidth>& slabs, const TiledWeights& weights, int first_row,
                                      int first_column) {
  const auto with = [&](auto read) {
    fill<kThreads>(slabs, [&](int row, int chunk) {
      return read((first_row + row) / kPanelRows, (first_row + row) % kPanelRows,
                  first_column + chunk * kChunkWidth);
    });
  };
  switch (weights.shape.dtype) {
    case DType::kBf16:
      return with(
          [&](auto... at) { return *static_cast<const Chunk*>(stored_at(weights, at..., sizeof(Bf16))); });
    case DType::kFp8:
      return with([&](auto... at) { return narrowed_chunk<DType::kFp8>(weights, at...); });
    case DType::kF16:
      return with([&](auto... at) { return narrowed_chunk<DType::kF16>(weights, at...); });
    default:
      return with([&](auto... at) { return narrowed_chunk<DType::kF32>(weights, at...); });
  }
}

// A warp rotates 64 channels, with a lane for each pair.
__device__ __forceinline__ uint32_t& own_pair(Bf16* channels) {
  return reinterpret_cast<uint32_t*>(channels)[lane_index()];
}
__device__ __forceinline__ uint32_t turned(const Turn& turn, uint32_t pair) {
  const float2 values = turn(unpack_bf16(pair));
  return pack_bf16(values.x, values.y);
}

struct Preparation {
  TiledWeights weights;
  Cache cache;
  Rows queries;  // these four are the step's
  Rows latents;
  const int32_t* positions;
  const int32_t* first_pages;
  Rotary rotary;
  const float* norm_weight;
  float norm_eps;
  int heads;
  int stored_rows;
  int first_expanded_row;
  Range absorbed_rows;
  int absorbers;  // the blocks for each part of each head
  Rows absorbed;

  constexpr int storing_blocks() const { return ceil_div(stored_rows, kFragmentRows); }
  __device__ __forceinline__ Turn turn_at(int position) const {
    return Turn::of(position, rotary.frequencies[lane_index()], rotary.magnitude);
  }
};

// By one warp.
__device__ __forceinline__ void store_row(const Preparation& args, int row) {
  using Channels = Packet<kPerLane>;
  const int position = row < args.stored_rows ? args.positions[row] : -1;
  if (position < 0) return;
  const int channel = lane_index() * kPerLane;
  const Channels latent = Channels::at(args.latents[row] + channel);
  const Cache::Place place = args.cache.find(args.first_pages[row], position);
  const Turn turn = args.turn_at(position);
  const uint32_t key = turned(turn, own_pair(args.latents[row] + kLatent));

  float values[kPerLane];
  float squares = 0;
#pragma unroll
  for (int c = 0; c < kPerLane; ++c) squares = fmaf(latent[c], latent[c], squares);
  const float inverse = rsqrtf(sum_over_lanes(squares) / kLatent + args.norm_eps);
#pragma unroll
  for (int c = 0; c < kPerLane; ++c) values[c] = latent[c] * inverse * args.norm_weight[channel + c];
  const Channels normalized = Channels::of(values);

  if (args.cache.fp8) {
    const Fp8Entry entry = args.cache.fp8_entry(place, 0, kEntryWidth / kCacheGroup);
    store_codes(entry, channel, normalized,
                scale_of_run(largest_magnitude(normalized), kCacheGroup / kPerLane));
    const Packet<4> two_pairs = {{key, __shfl_xor_sync(kAllLanes, key, 1)}};
    const uint32_t scale = scale_of_run(largest_magnitude(two_pairs), kWarp);
    if (lane_index() % 2 == 0) store_codes(entry, kLatent + 2 * lane_index(), two_pairs, scale);
  } else {
    Channels::at(args.cache.bf16_token(place) + channel) = normalized;
    own_pair(args.cache.bf16_token(place) + kLatent) = key;
  }

  if (row < args.first_expanded_row) return;
  constexpr int kAtOnce = 8;
  for (int first = 0; first < args.heads; first += kAtOnce) {
    Bf16* rotated = args.queries[row] + first * kQueryWidth + kUnrotated;
    uint32_t pairs[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i)
      pairs[i] = first + i < args.heads ? own_pair(rotated + i * kQueryWidth) : 0;
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      if (first + i < args.heads) own_pair(rotated + i * kQueryWidth) = turned(turn, pairs[i]);
    }
  }
}

struct AbsorbShared {
  static constexpr int kChannels = kLatent / kParts;

  Slabs<kUnrotated, kChannels> weights;
  Slabs<kFragmentRows, kUnrotated> queries;
};

__global__ void __launch_bounds__(kThreads) prepare_kernel(const __grid_constant__ Preparation args) {
  constexpr int kChannels = AbsorbShared::kChannels;
  auto& shared = shared_as<AbsorbShared>();
  const int block = static_cast<int>(blockIdx.x) - args.storing_blocks();
  const int part = block % kParts;
  const int head = block / kParts % args.heads;
  const int warp = threadIdx.x / kWarp;
  if (block >= 0)
    stage(shared.weights, args.weights, head * (kUnrotated + LatentShape::kValue), part * kChannels);
  // In this order for the sake of the kernels that follow: see DecodeArgs.
  wait_for_earlier_kernels();
  let_next_kernel_start();
  if (block < 0) return store_row(args, blockIdx.x * kFragmentRows + warp);

  const Range rows = args.absorbed_rows;
  for (int first = block / kParts / args.heads * kFragmentRows; first < rows.count;
       first += args.absorbers * kFragmentRows) {
    const auto query = [&](int row) {
      return args.queries[rows.first + min(first + row, rows.count - 1)] + head * kQueryWidth;
    };
    const auto absorbed = [&](int row) { return args.absorbed[first + row] + head * kEntryWidth; };
    __syncthreads();
    fill<kThreads>(shared.queries,
                   [&](int row, int chunk) { return Chunk::at(query(row) + chunk * kChunkWidth); });
    if (warp % kParts == part && first + warp < rows.count) {
      own_pair(absorbed(warp) + kLatent) =
          turned(args.turn_at(args.positions[rows.first + first + warp]), own_pair(query(warp) + kUnrotated));
    }
    __syncthreads();
    if (wave_index() >= kChannels / kFragmentRows) continue;
    Sums<> sums = {};
#pragma unroll
    for (int run = 0; run < kUnrotated / kRunWidth; ++run)
      multiply_add_bf16(sums, shared.queries.left(0, run),
                        shared.weights.transposed(wave_index(), run, Depth::kAsLoaded));
#pragma unroll
    for (int own = 0; own < kOwnRows; ++own) {
      if (first + left_row(own) < rows.count)
        store_sums(absorbed(left_row(own)) + part * kChannels + wave_index() * kFragmentRows, sums, own);
    }
  }
}

struct ProjectShared {
  static constexpr int kChannels = LatentShape::kValue / kParts;

  Slabs<kChannels, kLatent> weights;
  Slabs<kFragmentRows, kLatent> merged;
};

__global__ void __launch_bounds__(kThreads) project_kernel(const DecodeRows rows, const Partials partials,
                                                           const TiledWeights weights, const Rows out) {
  auto& shared = shared_as<ProjectShared>();
  const int head = blockIdx.x / kParts;
  const int first_channel = blockIdx.x * ProjectShared::kChannels;
  const int warp = threadIdx.x / kWarp;
  let_next_kernel_start();
  stage(shared.weights, weights, (head + 1) * kUnrotated + first_channel, 0);

  for (int first = blockIdx.y * kFragmentRows; first < rows.count; first += gridDim.y * kFragmentRows) {
    const int keys = first + warp < rows.count ? rows.count_keys(rows.positions[first + warp]) : 0;
    wait_for_earlier_kernels();
    float merged[kPerLane];
    merge_splits(partials, first + warp, head, count_splits(partials.splitting, keys), merged);
    __syncthreads();
#pragma unroll
    for (int c = 0; c < kPerLane; c += kChunkWidth)
      shared.merged.at(warp, (lane_index() * kPerLane + c) / kChunkWidth) = Chunk::of(merged + c);
    __syncthreads();
    if (wave_index() >= ProjectShared::kChannels / kFragmentRows) continue;
    Sums<> sums = {};
#pragma unroll 4
    for (int run = 0; run < kLatent / kRunWidth; ++run)
      multiply_add_bf16(sums, shared.merged.left(0, run), shared.weights.right(wave_index(), run));
#pragma unroll
    for (int own = 0; own < kOwnRows; ++own) {
      if (const int row = first + left_row(own); row < rows.count)
        store_sums(out[rows.first + row] + first_channel + wave_index() * kFragmentRows, sums, own);
    }
  }
}

// Of each part of each head. Every one reads its weights anew.
int blocks_for(const Queue& queue, int heads, int rows) {
  return std::min(ceil_div(queue.sm_count(), kParts * heads), ceil_div(rows, kFragmentRows));
}

}  // namespace

void store_and_absorb(Queue& queue, const LatentAttentionArgs& args, const TiledWeights& weights, Range rows,
                      Rows absorbed) {
  const int heads = args.weights->shape.heads;
  const Preparation work = {weights,
                            Cache::of(args.cache, args.layout, kEntryWidth),
                            Rows::of(args.queries),
                            Rows::of(args.latents),
                            args.layout.positions,
                            args.layout.first_pages,
                            args.rotary,
                            args.norm_weight,
                            args.norm_eps,
                            heads,
                            rows.first == 0 ? args.out.rows : 0,
                            args.keys.all() ? args.layout.generated_rows : args.out.rows,
                            rows,
                            blocks_for(queue, heads, rows.count),
                            absorbed};
  const dim3 grid(work.storing_blocks() + work.absorbers * heads * kParts);
  queue.launch("portable latent prepare", prepare_kernel,
               {.grid = grid, .block = kThreads, .shared_bytes = rows.count > 0 ? sizeof(AbsorbShared) : 0},
               work);
}

void merge_and_project(Queue& queue, const DecodeRows& rows, const Partials& partials,
                       const TiledWeights& weights, Rows out) {
  const dim3 grid(partials.heads * kParts, blocks_for(queue, partials.heads, rows.count));
  queue.launch("portable latent project", project_kernel,
               {.grid = grid, .block = kThreads, .shared_bytes = sizeof(ProjectShared)}, rows, partials,
               weights, out);
}

}  // namespace baleen::cuda::portable
