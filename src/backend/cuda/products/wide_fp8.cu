// The wide product for FP8 rows. Here the rows are wgmma's M, in slabs of 64 that the warpgroups take in
// turn, and a block's 32, 64 or 128 rows of the weights are its N. A thread's sums then share four scales, so
// scaling a step is one multiply-add a sum. That fits in the time of the other warpgroup's instructions, or
// where N is small, of the next step's. The tensor cores treat A and B alike, so the bits are those of the
// narrow kernel.

#include "backend/cuda/products/fp8_ring.cuh"
#include "backend/cuda/products/output.cuh"
#include "backend/cuda/runtime/tensor_map.h"
#include "core/error.h"

namespace baleen::cuda {
namespace {

constexpr int kWarpRows = 16;
constexpr int kChunkChannels = 8;
constexpr int kDenseBand = 8;

template <int kBlockWidth, int kStageSteps = 1, int kMostGroups = 2, int kGroupSlabs = 1>
struct Form {
  static constexpr int kWidth = kBlockWidth;
  static constexpr int kDepth = kStageSteps;
  static constexpr int kGroups = kMostGroups;
  static constexpr int kSlabs = kGroupSlabs;
  static constexpr int kSums = kWidth / 2;
  static constexpr bool kWidest = kWidth == kWidestFp8;
  static constexpr int kMostSharers = kWidth * kGroups <= 64 ? 2 : 1;  // that the registers allow
  static constexpr int kLoadingThreads = kWidest ? kWarpgroup : 3 * kWarp;
  static constexpr int kStagedChunks = kWidest ? 8 : 2;
  static constexpr int kWarpStagingBytes = kWarpRows * kStagedChunks * sizeof(uint4);

  using Ring = Fp8Ring<kWidth, kDepth>;

  // The first of the tile's rows that a warp has in a slab.
  static __device__ int first_row(int warp, int slab) {
    return slab * kGroups * kSlabRows + warp * kWarpRows;
  }
};

struct Factors {
  float2 rows;
  float2 weights;

  template <int kSums>
  __device__ __forceinline__ void add(const float (&partial)[kSums], float (&sums)[kSums]) const {
#pragma unroll
    for (int i = 0; i < kSums; ++i)
      sums[i] = fmaf(partial[i],
                     (i / 4 % 2 == 0 ? weights.x : weights.y) * (i / 2 % 2 == 0 ? rows.x : rows.y), sums[i]);
  }
};

// The first kBusy of the warpgroup's slabs have rows.
template <class F, int kBusy>
__device__ __forceinline__ void sum_tile(typename F::Ring& ring, const Fp8Plan& plan, int warp,
                                         float (&sums)[F::kSlabs][F::kSums]) {
  const int own_scales = (F::first_row(warp, 0) + threadIdx.x % kWarp / 4) * kQuad;
  const int own_rows = F::Ring::kWeightBytes + warp / (kWarpgroup / kWarp) * kSlabRows * kTileRowBytes;
  ring.consume([&](const std::byte* stage, const StepScales& scales, auto look_ahead, auto release) {
    const auto start = [&](float (&partial)[F::kSums], int step, int slab) {
      const std::byte* weights = stage + step * plan.step_bytes;
      wgmma_fence();
      issue_fp8(partial, weights + own_rows + slab * F::kGroups * kSlabRows * kTileRowBytes, weights);
      wgmma_commit();
    };
    // All at once, or a load would hold up an instruction that comes after it.
    Factors factors[F::kDepth * F::kSlabs];
#pragma unroll
    for (int i = 0; i < F::kDepth * kBusy; ++i) {
      const auto* own = static_cast<const float*>(
                            __builtin_assume_aligned(scales.rows + own_scales, F::kDepth * sizeof(float))) +
                        F::first_row(0, i % F::kSlabs) * kQuad + i / F::kSlabs;
      factors[i] = {{own[0], own[8 * kQuad]}, reinterpret_cast<const float2*>(scales.weights)[i / F::kSlabs]};
    }
    if constexpr (kBusy == 0) {
      look_ahead();
      release();
    } else if constexpr (F::kDepth == 1) {
#pragma unroll
      for (int slab = 0; slab < kBusy; ++slab) {
        float partial[F::kSums];
        start(partial, 0, slab);
        if (slab == kBusy - 1) look_ahead();
        wgmma_wait<0>();
        pin(partial);
        if (slab == kBusy - 1) release();
        factors[slab].add(partial, sums[slab]);
        pin(sums[slab]);
      }
    } else {
      float partials[2][F::kSums];
      start(partials[0], 0, 0);
#pragma unroll
      for (int step = 0; step < F::kDepth; ++step) {
        if (step + 1 < F::kDepth) {
          start(partials[(step + 1) % 2], step + 1, 0);
          wgmma_wait<1>();
        } else {
          look_ahead();
          wgmma_wait<0>();
          release();
        }
        pin(partials[step % 2]);
        factors[step].add(partials[step % 2], sums[0]);
        pin(sums[0]);
      }
    }
  });
}

template <int kSums>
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
      if (channel < out.cols) to[channel] = sums[i];
      if (channel + 1 < out.cols) to[channel + 1] = sums[i + 1];
    }
  }
}

// A warp's 16 rows, some chunks at a time through its own staging, so that global stores are 16 bytes wide.
// Lane `first_lane` + r knows the destination of row r.
template <class F, class Gate>
__device__ __forceinline__ void store_bf16(const float (&sums)[F::kSums], const Matrix& out,
                                           int first_channel, int rows, int destination, int first_lane,
                                           std::byte* staging, Gate gate) {
  constexpr bool kGated = !std::is_same_v<Gate, Ungated>;
  constexpr int kChunks = F::kStagedChunks;
  constexpr int kPasses = kWarpRows * kChunks / kWarp;
  const int lane = threadIdx.x % kWarp;
  const auto staged = [&](int row, int chunk) {
    return staging + (row * kChunks + (chunk ^ row * kChunks / 8 % kChunks)) * sizeof(uint4);
  };
  // Two channels of one row, in a chunk.
  const auto pair = [&](int chunk, int half) {
    const int i = (kGated ? 8 : 4) * chunk + 2 * half;
    if constexpr (kGated) {
      return pack_bf16(gate(sums[i], sums[i + 4]), gate(sums[i + 1], sums[i + 5]));
    } else {
      return pack_bf16(sums[i], sums[i + 1]);
    }
  };
#pragma unroll
  for (int first = 0; first < F::kWidth / kChunkChannels / (kGated ? 2 : 1); first += kChunks) {
    __syncwarp();
#pragma unroll
    for (int chunk = 0; chunk < kChunks; chunk += 2) {
      const int at = first + chunk;
      store_matrices(staged(lane % kWarpRows, chunk + lane / kWarpRows),
                     {pair(at, 0), pair(at, 1), pair(at + 1, 0), pair(at + 1, 1)});
    }
    __syncwarp();
    uint4 chunks[kPasses];
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass)
      chunks[pass] = *reinterpret_cast<const uint4*>(staged((pass * kWarp + lane) / kChunks, lane % kChunks));
    const int channel = first_channel + kChunkChannels * (first + lane % kChunks);
    const bool whole = first_channel + kChunkChannels * (first + kChunks) <= out.cols;
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const int row = (pass * kWarp + lane) / kChunks;
      const int to = __shfl_sync(kAllLanes, destination, first_lane + row);
      if (row < rows && whole) *reinterpret_cast<uint4*>(row_of<uint16_t>(out, to) + channel) = chunks[pass];
    }
    if (whole) continue;
#pragma unroll 1
    for (int pass = 0; pass < kPasses; ++pass) {
      const int row = (pass * kWarp + lane) / kChunks;
      const int to = __shfl_sync(kAllLanes, destination, first_lane + row);
      if (row < rows) store_chunk(out, to, channel, staged(row, lane % kChunks));
    }
  }
}

template <class F>
__device__ __forceinline__ void multiply_piece(typename F::Ring& ring, const Product& product,
                                               const Fp8Plan& plan, int warp, std::byte* staging,
                                               const Fp8Piece& piece) {
  const RowTile& tile = piece.tile;
  const int lane = threadIdx.x % kWarp;
  // Asked for now and used after the sums, which hide the latency.
  const int destination = output_row(product, tile, F::first_row(warp, lane / kWarpRows) + lane % kWarpRows);
  const int group_row = warp / (kWarpgroup / kWarp) * kSlabRows;
  float sums[F::kSlabs][F::kSums] = {};
  if (tile.rows <= group_row) return sum_tile<F, 0>(ring, plan, warp, sums);
  if (F::kSlabs > 1 && tile.rows > group_row + F::first_row(0, 1)) {
    sum_tile<F, F::kSlabs>(ring, plan, warp, sums);
  } else {
    sum_tile<F, 1>(ring, plan, warp, sums);
  }

  const int channel = product.weights.gated ? piece.first_weight_row / 2 : piece.first_weight_row;
#pragma unroll
  for (int slab = 0; slab < F::kSlabs; ++slab) {
    const int rows = tile.rows - F::first_row(warp, slab);
    if (rows <= 0) break;
    const auto store = [&](auto gate) {
      store_bf16<F>(sums[slab], product.out, channel, rows, destination, slab * kWarpRows, staging, gate);
    };
    if (product.out.dtype == DType::kF32) {
      store_f32(sums[slab], product.out, channel, tile, F::first_row(warp, slab));
    } else if (product.weights.gated) {
      with_gate(product.gating, store);
    } else {
      store(Ungated{});
    }
  }
}

template <class F>
__global__ void __launch_bounds__(F::kGroups* kWarpgroup + F::kLoadingThreads, F::kMostSharers)
    wide_fp8_product(const __grid_constant__ CUtensorMap input, const __grid_constant__ Product product,
                     const __grid_constant__ Fp8Plan plan) {
  extern __shared__ __align__(1024) std::byte shared[];
  typename F::Ring ring(product, plan, shared);
  if (threadIdx.x == kWarp) prefetch_map(input);
  ring.set_up();

  const int warp = uniform(threadIdx.x / kWarp);
  const int loader = warp - plan.groups * kWarpgroup / kWarp;
  if (loader >= 0) {
    if constexpr (F::kWidest) shrink_registers<F::kSlabs == 2 ? 40 : 32>();
    if (loader == 0) ring.stream_weights();
    if (loader == 1) ring.stream_rows(input);
    if (loader == 2) ring.stream_scales();
    if (product.tiling.cluster > 1) cluster_sync();  // a block may not leave while a peer can still signal it
  } else {
    if constexpr (F::kWidest) grow_registers<F::kSlabs == 2 ? 232 : 160>();
    wait_for_earlier_kernels();
    let_next_kernel_start();
    std::byte* staging = shared + plan.staging_at + warp * F::kWarpStagingBytes;
    ring.for_each_piece(
        [&](const Fp8Piece& piece) { multiply_piece<F>(ring, product, plan, warp, staging, piece); });
    if (product.tiling.cluster > 1) cluster_sync();
  }
}

template <class F>
void launch(Queue& queue, const Product& product) {
  const Tiling& tiling = product.tiling;
  const int box_rows = product.grouped() ? kBoxRows : round_up(ceil_div(tiling.tile_rows, tiling.cluster), 8);
  Fp8Plan plan = {
      .steps = product.weights.tiles_per_panel,
      .groups = F::kWidest || tiling.tile_rows > kSlabRows ? F::kGroups : 1,
      .step_bytes = F::Ring::kWeightBytes + round_up(tiling.tile_rows, box_rows) * kTileRowBytes,
      .box_rows = std::min(box_rows, product.input.rows),
      .quads_apart = (round_up(tiling.tile_rows, kSlabRows) + 4) * kQuad,  // the 4 moves to other banks
      .aligned_scales = product.scales.stride % kQuad == 0 &&
                        reinterpret_cast<uintptr_t>(product.scales.data) % sizeof(float4) == 0,
      .columns = ceil_div(product.weights.panels * kPanelRows, F::kWidth * tiling.cluster),
      .band = product.grouped() ? 1 : kDenseBand,
  };
  require(tiling.tile_rows <= F::kSlabs * F::kGroups * kSlabRows,
          "a tile of {} rows needs wider blocks than {}", tiling.tile_rows, F::kWidth);
  const int scale_bytes =
      static_cast<int>(sizeof(float)) * Fp8Header::kScaleBuffers * plan.scale_buffer_floats();
  // wgmma reads whole slabs.
  const int after_stages =
      std::max(scale_bytes + plan.groups * kWarpgroup / kWarp * F::kWarpStagingBytes,
               (round_up(tiling.tile_rows, kSlabRows) - tiling.tile_rows) * kTileRowBytes);
  const int room = shared_bytes_for(std::min(tiling.sharers, F::kMostSharers)) -
                   static_cast<int>(sizeof(Fp8Header)) - after_stages;
  plan.stages = std::clamp(room / (F::kDepth * plan.step_bytes), 2, int{Fp8Header::kMaxStages});
  plan.scales_at = static_cast<int>(sizeof(Fp8Header)) + plan.stages * F::kDepth * plan.step_bytes;
  plan.staging_at = plan.scales_at + scale_bytes;

  const int clusters =
      std::min(std::max(queue.sm_count() * tiling.resident / tiling.cluster, 1), tiling.tiles * plan.columns);
  queue.launch("wide_fp8_product", wide_fp8_product<F>,
               {.grid = clusters * tiling.cluster,
                .block = plan.groups * kWarpgroup + F::kLoadingThreads,
                .shared_bytes = static_cast<size_t>(plan.scales_at + after_stages),
                .cluster = tiling.cluster},
               make_tensor_map(product.input, plan.box_rows), product, plan);
}

}  // namespace

void multiply_wide_fp8(Queue& queue, const Product& product) {
  const int steps = product.weights.tiles_per_panel;
  const int slabs = ceil_div(product.tiling.tile_rows, kSlabRows);
  if (product.tiling.width == kWidestFp8) {
    if (slabs > 3) return launch<Form<kWidestFp8, 1, 2, 2>>(queue, product);
    return launch<Form<kWidestFp8, 1, 3>>(queue, product);
  }
  if (product.tiling.width == 32 && steps % 4 == 0) return launch<Form<32, 4>>(queue, product);
  if (product.tiling.width == 32 && steps % 2 == 0) return launch<Form<32, 2>>(queue, product);
  if (slabs > 1) return launch<Form<64, 1, 2>>(queue, product);
  launch<Form<64, 1, 1>>(queue, product);
}

}  // namespace baleen::cuda
