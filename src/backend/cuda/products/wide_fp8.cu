// The wide product for FP8 rows. Here the rows are wgmma's M, in slabs of 64 that the warpgroups take in
// turn, and the block's two panels are its N. A thread's 64 sums then share four scales, so scaling a step is
// one multiply-add a sum, and fits in the time of the other warpgroup's instructions. The tensor cores treat
// A and B alike, so the bits are those of the narrow kernel.

#include "backend/cuda/products/wide_ring.cuh"

namespace baleen::cuda {
namespace {

constexpr int kSlabRows = 64;
constexpr int kSlabs = max_wide_rows(Arithmetic::kFp8) / kSlabRows / kMultiplyingGroups;  // of a warpgroup
constexpr int kSums = kBlockPanels * kPanelRows / 2;
constexpr int kWarpRows = 16;
static_assert(kWarpgroup / kWarp * kWarpRows * kTileRowBytes <= kStagingBytes);

using Ring = WideRing<Arithmetic::kFp8>;

// The first of the tile's rows that this warp has in its slab.
__device__ int first_row(int group, int slab) {
  return (slab * kMultiplyingGroups + group) * kSlabRows +
         uniform(threadIdx.x % kWarpgroup / kWarp) * kWarpRows;
}

// The warpgroups issue strictly in turn, so that one scales while the other multiplies.
__device__ void await_turn(int group) { sync_threads(1 + group, kMultiplyingGroups * kWarpgroup); }
__device__ void pass_turn(int group) { arrive_threads(2 - group, kMultiplyingGroups * kWarpgroup); }

__device__ __forceinline__ void sum_tile(Ring& ring, const Product& product, int steps, int group,
                                         const RowTile& tile, int panel, float (&sums)[kSlabs][kSums]) {
  const auto weight_rows = weight_scale_rows(product, tile, ring.real_panel(panel));
  const int own_row = first_row(group, 0) + threadIdx.x % kWarp / 4;
  const auto input_rows = [&](int i) {
    return input_scale_row(product, tile, own_row + i / 2 * kMultiplyingGroups * kSlabRows + 8 * (i % 2));
  };
  WeightScales weight_scales;
  ScaleStream<2 * kSlabs, 4> input_scales;
  weight_scales.start(steps, weight_rows);
  input_scales.start(steps, input_rows);
  if (group == 1) pass_turn(group);

#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    const int stage = ring.acquire(step);
    float weight[2];
    float input[2 * kSlabs];
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab) {
      const int row = (slab * kMultiplyingGroups + group) * kSlabRows;
      const bool last = slab == kSlabs - 1 || (slab + 1) * kMultiplyingGroups * kSlabRows >= tile.rows;
      await_turn(group);
      if (row >= tile.rows) {
        pass_turn(group);
        ring.release(stage);
        break;
      }
      float partial[kSums];
      wgmma_fence();
      issue_fp8(partial, ring.input(stage) + row * kTileRowBytes, ring.weights(stage, 0));
      wgmma_commit();
      pass_turn(group);
      if (slab == 0) {
        weight_scales.take(step, steps, weight_rows, weight);
        input_scales.take(step, steps, input_rows, input);
      }
      wgmma_wait<0>();
      pin(partial);
      if (last) ring.release(stage);
#pragma unroll
      for (int i = 0; i < kSums; ++i) {
        sums[slab][i] = fmaf(partial[i], weight[i / 4 % 2] * input[2 * slab + i / 2 % 2], sums[slab][i]);
      }
      if (last) break;
    }
  }
  // The first group takes the turn that was passed last, and the second waits for that. Otherwise it could
  // pass again for the next tile, and its two arrivals would open the barrier with nobody at it.
  await_turn(group);
  if (group == 0) pass_turn(group);
}

__device__ __forceinline__ void store_f32(const float (&sums)[kSums], const Matrix& out, int first_channel,
                                          const RowTile& tile, int warp_row) {
  const int lane = threadIdx.x % kWarp;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = warp_row + 8 * half + lane / 4;
    if (row >= tile.rows) continue;
    float* to = row_of<float>(out, tile.first + row);
#pragma unroll
    for (int i = 2 * half; i < kSums; i += 4) {
      const int channel = first_channel + 8 * (i / 4) + lane % 4 * 2;
      if (channel + 1 < out.cols) *reinterpret_cast<float2*>(to + channel) = {sums[i], sums[i + 1]};
      if (channel + 1 == out.cols) to[channel] = sums[i];
    }
  }
}

// A warp's 16 rows, 64 channels at a time through its own staging, so that global stores are 16 bytes wide.
// Lane `first_lane` + r knows the destination of row r.
template <class Gate>
__device__ __forceinline__ void store_bf16(const float (&sums)[kSums], const Matrix& out, int first_channel,
                                           int rows, int destination, int first_lane, std::byte* staging,
                                           Gate gate) {
  constexpr bool kGated = !std::is_same_v<Gate, Ungated>;
  const int lane = threadIdx.x % kWarp;
  // Two channels of one row, in a chunk of eight channels.
  const auto pair = [&](int chunk, int half) {
    const int i = (kGated ? 8 : 4) * chunk + 2 * half;
    if constexpr (kGated) {
      return pack_bf16(gate(sums[i], sums[i + 4]), gate(sums[i + 1], sums[i + 5]));
    } else {
      return pack_bf16(sums[i], sums[i + 1]);
    }
  };
#pragma unroll
  for (int first = 0; first < (kGated ? 8 : 16); first += 8) {
    __syncwarp();
#pragma unroll
    for (int chunk = 0; chunk < 8; chunk += 2) {
      const int at = first + chunk;
      store_matrices(staging + swizzled(lane % kWarpRows, chunk + lane / kWarpRows),
                     {pair(at, 0), pair(at, 1), pair(at + 1, 0), pair(at + 1, 1)});
    }
    __syncwarp();
#pragma unroll
    for (int pass = 0; pass < kWarpRows / 4; ++pass) {
      const int row = 4 * pass + lane / 8;
      const int to = __shfl_sync(0xFFFFFFFF, destination, first_lane + row);
      if (row < rows)
        store_chunk(out, to, first_channel + 8 * (first + lane % 8), staging + swizzled(row, lane % 8));
    }
  }
}

__global__ void __launch_bounds__(kWideThreads, 1)
    wide_fp8_product(const __grid_constant__ CUtensorMap input, const __grid_constant__ Product product,
                     const __grid_constant__ WidePlan plan) {
  extern __shared__ __align__(1024) std::byte memory[];
  auto& shared = *reinterpret_cast<WideShared*>(memory);
  Ring ring(product, plan, shared);
  ring.run(input, [&](int group, const RowTile& tile, int panel) {
    const int lane = threadIdx.x % kWarp;
    const int destination = output_row(product, tile, first_row(group, lane / kWarpRows) + lane % kWarpRows);
    float sums[kSlabs][kSums] = {};
    sum_tile(ring, product, plan.steps, group, tile, panel, sums);

    const int channel = panel * product.weights.channels_per_panel();
    std::byte* staging = shared.staging[group] + threadIdx.x % kWarpgroup / kWarp * kWarpRows * kTileRowBytes;
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab) {
      const int rows = tile.rows - first_row(group, slab);
      if (rows <= 0) break;
      if (product.out.dtype == DType::kF32) {
        store_f32(sums[slab], product.out, channel, tile, first_row(group, slab));
      } else if (product.weights.gated) {
        with_gate(product.gating, [&](auto gate) {
          store_bf16(sums[slab], product.out, channel, rows, destination, slab * kWarpRows, staging, gate);
        });
      } else {
        store_bf16(sums[slab], product.out, channel, rows, destination, slab * kWarpRows, staging, Ungated{});
      }
    }
  });
}

}  // namespace

void multiply_wide_fp8(Queue& queue, const Product& product) {
  Ring::launch(queue, "wide_fp8_product", wide_fp8_product, product);
}

}  // namespace baleen::cuda
