// Normalising, rotating, rounding and storing heads: a warp a head, all in registers.

#include "backend/cuda/attention/attention.h"
#include "backend/cuda/attention/fp8_cache.cuh"
#include "backend/cuda/attention/rotary.cuh"
#include "backend/cuda/rows/octet.cuh"
#include "backend/cuda/target/device.cuh"

namespace baleen::cuda {
namespace attention {
namespace {

constexpr int kThreads = 128;
constexpr float kLargestMxfp4 = 6;

template <int kCount>
__device__ __forceinline__ void load(const Matrix& rows, int row, int column, float (&values)[kCount]) {
  if (rows.dtype == DType::kF32) {
#pragma unroll
    for (int c = 0; c < kCount; ++c) values[c] = row_of<float>(rows, row)[column + c];
    return;
  }
  const Packet<kCount> packet = Packet<kCount>::at(row_of<Bf16>(rows, row) + column);
#pragma unroll
  for (int c = 0; c < kCount; ++c) values[c] = packet[c];
}

template <int kCount>
__device__ __forceinline__ void normalize(const HeadsArgs& args, float (&values)[kCount]) {
  constexpr int kSize = kCount * kWarp;
  float mean = 0;
  if (args.norm == HeadsArgs::Norm::kLayer) {
#pragma unroll
    for (const float value : values) mean += value;
    mean = sum_over_lanes(mean) / kSize;
  }
  float squares = 0;
#pragma unroll
  for (float& value : values) {
    value -= mean;
    squares = fmaf(value, value, squares);
  }
  const float inverse = rsqrtf(sum_over_lanes(squares) / kSize + args.eps);
#pragma unroll
  for (int c = 0; c < kCount; ++c) {
    values[c] *= inverse;
    if (args.weight != nullptr) values[c] *= args.weight[lane_index() * kCount + c];
    if (args.bias != nullptr) values[c] += args.bias[lane_index() * kCount + c];
  }
}

template <int kCount>
__device__ __forceinline__ void transform(float (&values)[kCount]) {
#pragma unroll
  for (int bit = 1; bit < kCount; bit *= 2) {
#pragma unroll
    for (int low = 0; low < kCount; ++low) {
      if ((low & bit) != 0) continue;
      const float difference = values[low] - values[low + bit];
      values[low] += values[low + bit];
      values[low + bit] = difference;
    }
  }
#pragma unroll
  for (float& value : values) {
#pragma unroll
    for (int bit = 1; bit < kWarp; bit *= 2)
      value = __shfl_xor_sync(kAllLanes, value, bit) + ((lane_index() & bit) != 0 ? -value : value);
    value *= 1 / sqrtf(kCount * kWarp);
  }
}

// The channels before `end`, in runs of kRun.
template <DType kDType, int kRun, int kCount>
__device__ __forceinline__ void round_runs(float (&values)[kCount], int end = kCount * kWarp) {
  float largest = 0;
#pragma unroll
  for (const float value : values) largest = fmaxf(largest, fabsf(value));
  largest = max_over_lanes<kRun / kCount>(largest);
  if (lane_index() * kCount >= end) return;
  const float scale = power_of_two_from(
      fmaxf(largest / (kDType == DType::kFp8 ? kFp8Max : kLargestMxfp4), kSmallestCacheScale));
#pragma unroll
  for (float& value : values) {
    const float scaled = value / scale;
    const float step = mxfp4_step(fabsf(scaled));
    value = (kDType == DType::kFp8 ? unpack_fp8(pack_fp8(scaled, 0)).x : rintf(scaled / step) * step) * scale;
  }
}

template <int kSize>
__global__ void __launch_bounds__(kThreads)
    heads_kernel(const __grid_constant__ HeadsArgs args, const Cache cache) {
  using enum HeadsArgs::Rounding;
  constexpr int kCount = kSize / kWarp;
  // In this order for the sake of the kernels that follow: see DecodeArgs.
  wait_for_earlier_kernels();
  let_next_kernel_start();
  const int heads = args.rows.cols / kSize;
  const int index = blockIdx.x * (kThreads / kWarp) + threadIdx.x / kWarp;
  const int row = index / heads;
  if (row >= args.rows.rows) return;
  const int position = args.layout.positions[row];
  const int tokens = args.cache.tokens_per_entry;
  if (position < 0 || (position + 1) % tokens != 0) return;

  const int column = index % heads * kSize + lane_index() * kCount;
  float values[kCount];
  load(args.rows, row, column, values);
  const WarpRotation rotate(args.rotary, position + 1 - tokens);
  if (args.norm != HeadsArgs::Norm::kNone) normalize(args, values);
  if (args.rotation == HeadsArgs::Rotation::kLastAdjacent) rotate.last_adjacent(values);
  if constexpr (kSize == IndexerShape::kHeadSize) {
    if (args.rotation == HeadsArgs::Rotation::kFirstHalves) rotate.first_halves(values);
    if (args.rounding == kHadamardFp8 || args.rounding == kHadamardMxfp4) transform(values);
    if (args.rounding == kHadamardFp8) round_runs<DType::kFp8, kFp8Block>(values);
    if (args.rounding == kHadamardMxfp4) round_runs<DType::kMxfp4, kNibbleGroup>(values);
  }
  if (args.rounding == kUnrotatedFp8)
    round_runs<DType::kFp8, kCacheGroup>(values, kSize - HeadsArgs::kRotary);

  const auto packet = Packet<kCount>::of(values);
  if (cache.data == nullptr) {
    Packet<kCount>::at(row_of<Bf16>(args.rows, row) + column) = packet;
    return;
  }
  const Cache::Place place = cache.find(args.layout.first_pages[row], position);
  if (cache.fp8) {
    store_codes(cache.fp8_entry(place, 0, kSize / kCacheGroup), column, packet,
                scale_of_run(largest_magnitude(packet), kCacheGroup / kCount));
  } else {
    Packet<kCount>::at(cache.bf16_token(place) + column) = packet;
  }
}

}  // namespace
}  // namespace attention

void prepare_heads(Queue& queue, const HeadsArgs& args) {
  using namespace attention;
  const int heads = args.rows.rows * (args.rows.cols / args.size);
  queue.launch("prepare heads",
               args.size == IndexerShape::kHeadSize ? heads_kernel<IndexerShape::kHeadSize>
                                                    : heads_kernel<CompressedShape::kHeadSize>,
               {.grid = dim3(ceil_div(heads, kThreads / kWarp)), .block = kThreads}, args,
               args.cache.data == nullptr ? Cache{} : Cache::of(args.cache, args.layout, args.size));
}

}  // namespace baleen::cuda
