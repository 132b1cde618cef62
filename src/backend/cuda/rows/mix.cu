// Mixing four streams, in two kernels that memory bounds. In the first a block has a run of channels, whose
// weights stay in its registers while rows pass, and leaves the run's sums. In the second every warp adds
// those up for itself, a lane for each mixture.

#include <algorithm>

#include "backend/cuda/rows/octet.cuh"
#include "backend/cuda/rows/rows.h"
#include "backend/cuda/target/device.cuh"

namespace baleen::cuda {
namespace {

constexpr int kStreams = MixArgs::kStreams;
constexpr int kMixtures = MixArgs::kMixtures;
constexpr int kThreads = MixArgs::kRun;
constexpr int kWarps = kThreads / kWarp;
constexpr int kSquares = kMixtures;  // the lane that has their sum
constexpr int kFirstComb = 2 * kStreams;
constexpr int kBlocksAMultiprocessor = 2;
constexpr int kRowsAtOnce = 4;  // whose loads are in flight together, as the weights leave room for few warps
static_assert(MixArgs::kRunWords == kWarp);

__device__ __forceinline__ float* sums_of(const MixArgs& args, int row, int run) {
  const int64_t runs = ceil_div(args.out.cols, kThreads);
  return reinterpret_cast<float*>(args.scratch.data()) + (row * runs + run) * kWarp;
}

// Lane i gets the sum over the warp of values[i].
__device__ __forceinline__ float sum_each_over_lanes(float (&values)[kWarp]) {
#pragma unroll
  for (int round = 0; round < 5; ++round) {
    const int bit = kWarp / 2 >> round;
    const bool upper = (threadIdx.x & bit) != 0;
#pragma unroll
    for (int i = 0; i < kWarp / 2; ++i) {
      if (i >= bit) continue;
      const float low = values[i];
      const float high = values[i + bit];
      values[i] = (upper ? high : low) + __shfl_xor_sync(kAllLanes, upper ? low : high, bit);
    }
  }
  return values[0];
}

// One channel of a row, or zeros past the last.
struct Intake {
  float streams[kStreams] = {};
  float added = 0;    // the addend or the branch
  float mixture = 0;  // the lane's own

  __device__ __forceinline__ void load(const MixArgs& args, int row, int channel) {
    const int lane = threadIdx.x % kWarp;
    const bool adds = args.addend.data != nullptr;
    if (!adds && lane < kMixtures) mixture = args.mixtures[int64_t{row} * kMixtures + lane];
    if (channel >= args.out.cols) return;
#pragma unroll
    for (int j = 0; j < kStreams; ++j)
      streams[j] = row_of<float>(args.streams, row)[j * args.out.cols + channel];
    added = adds ? row_of<float>(args.addend, row)[channel]
                 : unpack_bf16(row_of<uint16_t>(args.branch, row)[channel]).x;
  }

  // By whole warps.
  __device__ __forceinline__ void take_in(const MixArgs& args, int row, int channel,
                                          float (&after)[kStreams]) const {
    if (args.addend.data != nullptr) {
#pragma unroll
      for (int k = 0; k < kStreams; ++k) after[k] = streams[k] + added;
    } else {
#pragma unroll
      for (int k = 0; k < kStreams; ++k) {
        after[k] = __shfl_sync(kAllLanes, mixture, kStreams + k) * added;
#pragma unroll
        for (int j = 0; j < kStreams; ++j)
          after[k] =
              fmaf(__shfl_sync(kAllLanes, mixture, kFirstComb + j * kStreams + k), streams[j], after[k]);
      }
    }
    if (channel >= args.out.cols) return;
#pragma unroll
    for (int k = 0; k < kStreams; ++k)
      row_of<float>(args.streams, row)[k * args.out.cols + channel] = after[k];
  }
};

__global__ void __launch_bounds__(kThreads) weigh_streams(const __grid_constant__ MixArgs args) {
  __shared__ float of_warps[kRowsAtOnce][kWarps][kWarp];
  let_next_kernel_start();
  const int hidden = args.out.cols;
  const int channel = blockIdx.x * kThreads + threadIdx.x;
  float weights[kMixtures][kStreams];
#pragma unroll
  for (int i = 0; i < kMixtures; ++i) {
#pragma unroll
    for (int j = 0; j < kStreams; ++j)
      weights[i][j] =
          i < args.count && channel < hidden ? args.weights[(i * kStreams + j) * hidden + channel] : 0;
  }
  wait_for_earlier_kernels();

  const int warp = threadIdx.x / kWarp;
  const int lane = threadIdx.x % kWarp;
  for (int first = blockIdx.y * kRowsAtOnce; first < args.out.rows; first += gridDim.y * kRowsAtOnce) {
    const int rows = min(args.out.rows - first, kRowsAtOnce);
    Intake intakes[kRowsAtOnce];
#pragma unroll
    for (int r = 0; r < kRowsAtOnce; ++r) {
      if (r < rows) intakes[r].load(args, first + r, channel);
    }
    __syncthreads();  // the rows before have been added up
#pragma unroll
    for (int r = 0; r < kRowsAtOnce; ++r) {
      if (r >= rows) break;
      float streams[kStreams];
      intakes[r].take_in(args, first + r, channel, streams);
      float sums[kWarp] = {};
#pragma unroll
      for (int j = 0; j < kStreams; ++j) {
#pragma unroll
        for (int i = 0; i < kMixtures; ++i) sums[i] = fmaf(weights[i][j], streams[j], sums[i]);
        sums[kSquares] = fmaf(streams[j], streams[j], sums[kSquares]);
      }
      of_warps[r][warp][lane] = sum_each_over_lanes(sums);
    }
    __syncthreads();
    if (warp >= rows) continue;
    float total = 0;
#pragma unroll
    for (const auto& of_warp : of_warps[warp]) total += of_warp[lane];
    sums_of(args, first + warp, blockIdx.x)[lane] = total;
  }
}

// Each half of a warp has the logits of `comb`, row after row.
__device__ __forceinline__ float balance(const MixArgs& args, float value) {
  value = expf(value - max_over_lanes<kStreams>(value));
  value = value / sum_over_lanes<kStreams>(value) + args.eps;
  for (int round = 0; round < args.rounds; ++round) {
    if (round > 0) value /= sum_over_lanes<kStreams>(value) + args.eps;
    const float pair = value + __shfl_xor_sync(kAllLanes, value, kStreams);
    value /= pair + __shfl_xor_sync(kAllLanes, pair, 2 * kStreams) + args.eps;
  }
  return value;
}

// A thread takes four channels.
__global__ void __launch_bounds__(kThreads) merge_streams(const __grid_constant__ MixArgs args) {
  let_next_kernel_start();
  wait_for_earlier_kernels();
  const int hidden = args.out.cols;
  const int row = blockIdx.x;
  const int lane = threadIdx.x % kWarp;
  float sum = 0;
#pragma unroll 8
  for (int run = 0; run * kThreads < hidden; ++run) sum += sums_of(args, row, run)[lane];
  const float inverse = rsqrtf(__shfl_sync(kAllLanes, sum, kSquares) / (kStreams * hidden) + args.norm_eps);
  const int part = MixArgs::part_of(lane);
  const float logit = lane < args.count ? sum * inverse * args.scale[part] + args.base[lane] : 0;
  const float sigmoid = 1 / (1 + expf(-logit));
  const float gate = part == 0 ? sigmoid + args.eps : 2 * sigmoid;

  const int channel = 4 * (blockIdx.y * kThreads + threadIdx.x);
  float4 out = {};
#pragma unroll
  for (int j = 0; j < kStreams; ++j) {
    const float pre = __shfl_sync(kAllLanes, gate, j);
    if (channel >= hidden) continue;
    const float4 four = *reinterpret_cast<float4*>(row_of<float>(args.streams, row) + j * hidden + channel);
    out = {fmaf(pre, four.x, out.x), fmaf(pre, four.y, out.y), fmaf(pre, four.z, out.z),
           fmaf(pre, four.w, out.w)};
  }
  if (channel < hidden) *reinterpret_cast<float4*>(row_of<float>(args.out, row) + channel) = out;

  if (blockIdx.y > 0 || threadIdx.x >= kWarp) return;
  float* mixtures = args.mixtures + int64_t{row} * kMixtures;
  if (lane < min(args.count, kFirstComb)) mixtures[lane] = gate;
  if (args.count < kMixtures) return;
  const int place = kFirstComb + lane % (kStreams * kStreams);
  const float comb = balance(args, __shfl_sync(kAllLanes, logit, place));
  if (lane < kStreams * kStreams) mixtures[place] = comb;
}

}  // namespace

void mix(Queue& queue, const MixArgs& args) {
  const int runs = ceil_div(args.out.cols, kThreads);
  const int row_blocks =
      std::clamp(kBlocksAMultiprocessor * queue.sm_count() / runs, 1, ceil_div(args.out.rows, kRowsAtOnce));
  queue.launch("weigh_streams", weigh_streams, {.grid = dim3(runs, row_blocks), .block = kThreads}, args);
  queue.launch("merge_streams", merge_streams,
               {.grid = dim3(args.out.rows, ceil_div(runs, 4)), .block = kThreads}, args);
}

}  // namespace baleen::cuda
