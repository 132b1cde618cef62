// In a decode step these kernels are bound by latency. So each has its weights in shared memory before the
// kernel ahead of it ends, and leaves itself one trip to L2 and one product.

#include "backend/cuda/attention/latent_kernels.h"

#include "backend/cuda/attention/fp8_cache.cuh"
#include "backend/cuda/attention/merge.cuh"
#include "backend/cuda/attention/rotary.cuh"
#include "backend/cuda/attention/up_projection.cuh"
#include "backend/cuda/ptx/dependency.cuh"

namespace baleen::cuda::attention {
namespace {

constexpr int kLatent = LatentShape::kLatent;
constexpr int kEntryWidth = LatentShape::cache_width();
constexpr int kEntryRuns = kEntryWidth / kCacheGroup;
constexpr int kQueryWidth = LatentShape::kUnrotated + LatentShape::kRotary;
constexpr int kLatentPerLane = kLatent / kWarp;
constexpr int kRotaryChunks = LatentShape::kRotary / kChunkWidth;
constexpr int kGroupWarps = kWarpgroup / kWarp;

// A block absorbs 64 rows of one head into 128 latent channels.
constexpr int kAbsorbSlabs = 2;
constexpr int kAbsorbSlices = kLatent / (kAbsorbSlabs * kSlabWidth);

struct PrepareArgs {
  TiledWeights weights;
  Rows queries;
  Rows latents;
  Rows absorbed;
  Cache cache;
  Rotary rotary;
  const float* norm_weight;
  float norm_eps;
  const int32_t* positions;
  const int32_t* first_pages;
  int heads;
  int stored_rows;
  int absorbed_rows;
  int first_expanded_row;

  constexpr int storing_blocks() const { return ceil_div(stored_rows, kGroupWarps); }
  constexpr int absorbing_blocks() const {
    return ceil_div(absorbed_rows, kProductRows) * heads * kAbsorbSlices;
  }
};

struct AbsorbShared {
  Slab<kPanelRows> weights[kHeadPanels][kAbsorbSlabs];
  Slab<kProductRows> queries[kHeadPanels];
};

// Eight neighbouring lanes rotate one key or query, a chunk each.
class ChunkRotation {
 public:
  __device__ __forceinline__ explicit ChunkRotation(const Rotary& rotary) : turns_(rotary, offset() / 2) {}

  static __device__ __forceinline__ int offset() { return threadIdx.x % kRotaryChunks * kChunkWidth; }
  __device__ __forceinline__ void move_to(int position) { turns_.move_to(position); }
  __device__ __forceinline__ Chunk operator()(Chunk chunk) const {
#pragma unroll
    for (int i = 0; i < kChunkWidth / 2; ++i) {
      const float2 turned = turns_[i](unpack_bf16(chunk.pairs[i]));
      chunk.pairs[i] = pack_bf16(turned.x, turned.y);
    }
    return chunk;
  }

 private:
  Turns<kChunkWidth / 2> turns_;
};

// In this order for the sake of the kernels that follow: see DecodeArgs.
__device__ __forceinline__ void wait_then_let_next_start() {
  wait_for_earlier_kernels();
  let_next_kernel_start();
}

// By one warp.
__device__ __forceinline__ void store_entry(const PrepareArgs& args, int row) {
  using Channels = Packet<kLatentPerLane>;
  const int first_channel = lane_index() * kLatentPerLane;
  float values[kLatentPerLane];
#pragma unroll
  for (int c = 0; c < kLatentPerLane; ++c) values[c] = args.norm_weight[first_channel + c];
  ChunkRotation rotate(args.rotary);
  wait_then_let_next_start();
  if (row >= args.stored_rows) return;

  const int position = args.positions[row];
  const int first_page = args.first_pages[row];
  const Channels latent = Channels::at(args.latents[row] + first_channel);
  const Chunk key = Chunk::at(args.latents[row] + kLatent + rotate.offset());
  if (position < 0) return;
  const Cache::Place place = args.cache.find(first_page, position);

  float squares = 0;
#pragma unroll
  for (int c = 0; c < kLatentPerLane; ++c) squares = fmaf(latent[c], latent[c], squares);
#pragma unroll
  for (int bit = 1; bit < kWarp; bit *= 2) squares += __shfl_xor_sync(kAllLanes, squares, bit);
  const float inverse_rms = rsqrtf(squares / kLatent + args.norm_eps);
#pragma unroll
  for (int c = 0; c < kLatentPerLane; ++c) values[c] *= latent[c] * inverse_rms;
  rotate.move_to(position);
  const Channels normalized = Channels::of(values);
  const Chunk rotated = rotate(key);
  const bool holds_key = lane_index() < kRotaryChunks;
  if (args.cache.fp8) {
    const Fp8Entry entry = args.cache.fp8_entry(place, 0, kEntryRuns);
    const uint32_t scale = scale_of_run(largest_magnitude(normalized), kCacheGroup / kLatentPerLane);
    const uint32_t key_scale = scale_of_run(largest_magnitude(rotated), kRotaryChunks);
    store_codes(entry, first_channel, normalized, scale);
    if (holds_key) store_codes(entry, kLatent + rotate.offset(), rotated, key_scale);
  } else {
    Bf16* entry = args.cache.bf16_token(place);
    Channels::at(entry + first_channel) = normalized;
    if (holds_key) Chunk::at(entry + kLatent + rotate.offset()) = rotated;
  }

  if (row < args.first_expanded_row) return;
  constexpr int kHeadsPerLoad = kWarp / kRotaryChunks;
  constexpr int kAtOnce = 4;
  for (int first = lane_index() / kRotaryChunks; first < args.heads; first += kAtOnce * kHeadsPerLoad) {
    const auto query = [&](int i) -> Chunk& {
      return Chunk::at(args.queries[row] + (first + i * kHeadsPerLoad) * kQueryWidth +
                       LatentShape::kUnrotated + rotate.offset());
    };
    Chunk loaded[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      if (first + i * kHeadsPerLoad < args.heads) loaded[i] = query(i);
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      if (first + i * kHeadsPerLoad < args.heads) query(i) = rotate(loaded[i]);
    }
  }
}

__device__ __forceinline__ void absorb(const PrepareArgs& args, int block) {
  auto& shared = shared_memory<AbsorbShared>();
  const int slice = block % kAbsorbSlices;
  const int head = block / kAbsorbSlices % args.heads;
  const int first_row = block / kAbsorbSlices / args.heads * kProductRows;
  const int first_channel = slice * kAbsorbSlabs * kSlabWidth;
  const auto query_of = [&](int row) {
    return row < args.absorbed_rows ? args.queries[row] + head * kQueryWidth : nullptr;
  };
  stage_weights<kWarpgroup>(shared.weights, args.weights, 2 * kHeadPanels * head, first_channel);
  ChunkRotation rotate(args.rotary);
  wait_then_let_next_start();
  load_rows<kHeadPanels, Missing::kSkip>(shared.queries, query_of(first_row + row_to_locate<kProductRows>()));

  // The slices share out the rotation by rows.
  static_assert(kAbsorbSlices * kWarpgroup == kProductRows * kRotaryChunks);
  const int turned_row = first_row + (slice * kWarpgroup + threadIdx.x) / kRotaryChunks;
  if (Bf16* query = query_of(turned_row)) {
    const Chunk chunk = Chunk::at(query + LatentShape::kUnrotated + rotate.offset());
    rotate.move_to(args.positions[turned_row]);
    Chunk::at(args.absorbed[turned_row] + head * kEntryWidth + kLatent + rotate.offset()) = rotate(chunk);
  }
  publish_slabs();

  float sums[kAbsorbSlabs * kSlabWidth / 2];
  wgmma_fence();
#pragma unroll
  for (int panel = 0; panel < kHeadPanels; ++panel) {
#pragma unroll
    for (int k = 0; k < kPanelRows; k += kProductDepth) {
      wgmma_bf16<gmma::Major::MN>(sums, advance(describe(&shared.queries[panel]), k * sizeof(Bf16)),
                                  describe_transposed(shared.weights[panel], k), panel + k > 0);
    }
  }
  wgmma_commit();
  wgmma_wait<0>();
  pin(sums);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = first_row + row_of_half(half);
    Bf16* out = args.absorbed[row] + head * kEntryWidth + first_channel;
    store_row(row < args.absorbed_rows ? out : nullptr, sums, half, 1.0F);
  }
}

__global__ void __launch_bounds__(kWarpgroup) prepare_kernel(const __grid_constant__ PrepareArgs args) {
  if (blockIdx.x < args.storing_blocks()) {
    store_entry(args, blockIdx.x * kGroupWarps + warp_of_group());
  } else {
    absorb(args, blockIdx.x - args.storing_blocks());
  }
}

// A block keeps the value rows of one head, and takes 16 rows at a time. A warp merges each, and then two
// warpgroups multiply, with the rows as the narrow side of the product. Where rows are few, four warps share
// each one's channels, and have the loads of all its splits in flight together.
constexpr int kMostRowWarps = 4;
constexpr int kProjectRows = 16;
constexpr int kProjectThreads = kProjectRows * kWarp;

struct ProjectShared {
  Slab<kPanelRows> weights[kHeadPanels][kLatent / kSlabWidth];
  Slab<kProjectRows> merged[kLatent / kSlabWidth];
};

template <int kRowWarps>
__global__ void __launch_bounds__(kProjectThreads, 1)
    project_kernel(const DecodeRows rows, const Partials partials, const TiledWeights weights,
                   const Rows out) {
  auto& shared = shared_memory<ProjectShared>();
  const int head = blockIdx.x;
  constexpr int kRows = kProjectRows / kRowWarps;
  constexpr int kPerLane = kLatentPerLane / kRowWarps;
  using Piece = Packet<std::min(kPerLane, kChunkWidth)>;
  const int own_row = threadIdx.x / kWarp % kRows;
  const int first_channel = threadIdx.x / kWarp / kRows * kPerLane * kWarp;
  const int panel = warpgroup_index();
  let_next_kernel_start();
  stage_weights<kProjectThreads>(shared.weights, weights, (2 * head + 1) * kHeadPanels, 0);

  // A lane looks after the warp's row of each turn, so that all their partial results are on their way at
  // once.
  const int lanes_row = (blockIdx.y + lane_index() * gridDim.y) * kRows + own_row;
  const int lanes_splits = lanes_row < rows.count
                               ? count_splits(partials.splitting, rows.count_keys(rows.positions[lanes_row]))
                               : 0;
  wait_for_earlier_kernels();
  if (kRowWarps == 1 && lanes_splits > 0)
    prefetch_to_l2(partials.mean(partials.slot(lanes_row, head, 0)), lanes_splits * kLatent * sizeof(Bf16));

  for (int first = blockIdx.y * kRows, turn = 0; first < rows.count; first += gridDim.y * kRows, ++turn) {
    const int splits = __shfl_sync(kAllLanes, lanes_splits, turn);
    float merged[kPerLane];
    merge_splits<kMaxSplits * kRowWarps / kMostRowWarps>(partials, first + own_row, head, splits, merged,
                                                         first_channel);
    __syncthreads();  // the previous product has read `shared.merged`
#pragma unroll
    for (int c = 0; c < kPerLane; c += kChunkWidth) {
      const int channel = first_channel + lane_index() * kPerLane + c;
      std::byte* chunk =
          shared.merged[channel / kSlabWidth].chunk(own_row, channel % kSlabWidth / kChunkWidth);
      Piece::at(chunk + channel % kChunkWidth * sizeof(Bf16)) = Piece::of(merged + c);
    }
    publish_slabs();
    if (panel >= kHeadPanels) continue;

    float sums[kProjectRows / 2];
    start_product<kLatent / kSlabWidth>(sums, shared.weights[panel], 0, shared.merged);
    wgmma_wait<0>();
    pin(sums);
#pragma unroll
    for (int i = 0; i < kProjectRows / 2; ++i) {
      const int row = first + column_of_sum(i);
      const int channel = head * LatentShape::kValue + panel * kPanelRows + row_of_half(half_of_sum(i));
      if (row < min(first + kRows, rows.count))
        out[rows.first + row][channel] = static_cast<Bf16>(pack_bf16(sums[i], 0));
    }
  }
}

}  // namespace

void prepare_latent(Queue& queue, const LatentAttentionArgs& args, const TiledWeights& weights, Range rows,
                    Rows absorbed) {
  const PrepareArgs prepare = {
      .weights = weights,
      .queries = Rows::of(args.queries).from(rows.first),
      .latents = Rows::of(args.latents),
      .absorbed = absorbed,
      .cache = Cache::of(args.cache, args.layout, kEntryWidth),
      .rotary = args.rotary,
      .norm_weight = args.norm_weight,
      .norm_eps = args.norm_eps,
      .positions = args.layout.positions + rows.first,
      .first_pages = args.layout.first_pages,
      .heads = args.weights->shape.heads,
      .stored_rows = rows.first == 0 ? args.out.rows : 0,
      .absorbed_rows = rows.count,
      .first_expanded_row = args.keys.all() ? args.layout.generated_rows : args.out.rows};
  queue.launch("latent attention prepare", prepare_kernel,
               {.grid = dim3(prepare.storing_blocks() + prepare.absorbing_blocks()),
                .block = kWarpgroup,
                .shared_bytes = rows.count > 0 ? sizeof(AbsorbShared) : 0},
               prepare);
}

void project_latent(Queue& queue, const DecodeRows& rows, const Partials& partials,
                    const TiledWeights& weights, Rows out) {
  const int most_blocks = std::max(queue.sm_count() / partials.heads, 1);  // of a head
  const bool few = rows.count <= most_blocks * kProjectRows / kMostRowWarps;
  const int blocks_per_head =
      std::min(most_blocks, ceil_div(rows.count, kProjectRows / (few ? kMostRowWarps : 1)));
  queue.launch("latent attention project", few ? project_kernel<kMostRowWarps> : project_kernel<1>,
               {.grid = dim3(partials.heads, blocks_per_head),
                .block = kProjectThreads,
                .shared_bytes = sizeof(ProjectShared)},
               rows, partials, weights, out);
}

}  // namespace baleen::cuda::attention
