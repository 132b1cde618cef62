// Compressed attention: decode.h for the recent keys and again for the pooled ones, and then a kernel that
// merges both with the sink.

#include "backend/cuda/attention/attention.h"
#include "backend/cuda/attention/merge.cuh"
#include "backend/cuda/attention/rotary.cuh"
#include "backend/cuda/target/device.cuh"

namespace baleen::cuda {
namespace attention {
namespace {

constexpr int kThreads = 256;
constexpr int kSize = CompressedShape::kHeadSize;
constexpr int kPerLane = kSize / kWarp;

struct Decoded {
  DecodeRows rows;
  Partials partials;
};

struct MergeArgs {
  Decoded recent;
  Decoded pooled;  // or without rows
  const float* sinks;
  Rotary rotary;
  Rows out;
};

// Returns the base-2 logarithm of the weights' sum.
__device__ __forceinline__ float merge(const Decoded& source, int row, int head, int position,
                                       float (&merged)[kPerLane]) {
  const int splits =
      source.rows.count == 0 ? 0 : count_splits(source.partials.splitting, source.rows.count_keys(position));
  merge_splits(source.partials, row, head, splits, merged);
  return log_total_of_splits(source.partials, row, head, splits);
}

// A warp for each row and head.
__global__ void __launch_bounds__(kThreads) merge_kernel(const __grid_constant__ MergeArgs args) {
  let_next_kernel_start();
  const int row = blockIdx.y;
  const int head = (blockIdx.x * kThreads + threadIdx.x) / kWarp;
  const int position = args.recent.rows.positions[row];
  const WarpRotation rotate_back(args.rotary, -max(position, 0));
  wait_for_earlier_kernels();
  if (head >= args.recent.partials.heads) return;

  float recent[kPerLane];
  float pooled[kPerLane];
  const float logs[] = {merge(args.recent, row, head, position, recent),
                        merge(args.pooled, row, head, position, pooled), base2_logit(args.sinks[head])};
  const float largest = fmaxf(fmaxf(logs[0], logs[1]), logs[2]);
  const float weights[] = {power_of_two(logs[0] - largest), power_of_two(logs[1] - largest)};
  const float inverse = 1 / (weights[0] + weights[1] + power_of_two(logs[2] - largest));
#pragma unroll
  for (int c = 0; c < kPerLane; ++c)
    recent[c] = fmaf(pooled[c], weights[1], recent[c] * weights[0]) * inverse;
  rotate_back.last_adjacent(recent);
  Packet<kPerLane>::at(args.out[row] + head * kSize + lane_index() * kPerLane) = Packet<kPerLane>::of(recent);
}

Decoded decode(Queue& queue, const KernelSet& kernels, const CompressedAttentionArgs& args,
               const CompressedAttentionArgs::Source& source, Range launch, const PartialsShape& shape,
               const Scratch& scratch) {
  if (source.cache.data == nullptr) return {};
  const DecodeRows rows = DecodeRows::of(source.layout, KeyList::of(source.cache, source.keys), launch);
  const Partials partials = rows.partials_in(scratch, shape);
  kernels.decode_latent(queue, {.rows = rows,
                                .queries = Rows::of(args.queries).from(rows.first),
                                .cache = Cache::of(source.cache, source.layout, kSize),
                                .scale = base2_scale(args.softmax_scale),
                                .partials = partials});
  return {rows, partials};
}

}  // namespace
}  // namespace attention

void compressed_attention(Queue& queue, const CompressedAttentionArgs& args, const KernelSet& kernels) {
  using namespace attention;
  const PartialsShape shape = partials_of(args.shape);
  const size_t used = recent_bytes(args.shape, args.out.rows);
  require_scratch(args.scratch, used);
  prepare_heads(queue, args.query_heads());
  for (const Range launch : cut_into_launches(args.recent.layout, args.out.rows)) {
    const Decoded recent = decode(queue, kernels, args, args.recent, launch, shape.unsplit(), args.scratch);
    const Decoded pooled =
        decode(queue, kernels, args, args.pooled, launch, shape, args.scratch.subspan(used));
    queue.launch("compressed attention merge", merge_kernel,
                 {.grid = dim3(ceil_div(shape.heads, kThreads / kWarp), launch.count), .block = kThreads},
                 {recent, pooled, args.sinks, args.rotary, Rows::of(args.out).from(launch.first)});
  }
}

}  // namespace baleen::cuda
