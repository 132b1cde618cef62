#pragma once

// The frame of the products for tiles of up to 256 rows, which are bound by the tensor cores.
//
// Clusters of two blocks stay resident and take work in turn: one tile and four panels, two for each block.
// In a block one warp fills a ring of stages, running ahead into the next piece of work, and two warpgroups
// multiply. The blocks fetch alternate boxes of the tile's rows and share them by multicast.

#include <algorithm>

#include "backend/cuda/products/output.cuh"
#include "backend/cuda/products/strip_loads.cuh"
#include "backend/cuda/products/tiles.cuh"
#include "backend/cuda/runtime/tensor_map.h"

namespace baleen::cuda {

inline constexpr int kClusterBlocks = 2;
inline constexpr int kBlockPanels = kWidePanels / kClusterBlocks;
inline constexpr int kMultiplyingGroups = 2;
inline constexpr int kWideThreads = (1 + kMultiplyingGroups) * kWarpgroup;

struct WidePlan {
  int steps;
  int stages;
  int stage_bytes;
  int input_tile_bytes;
  int columns;  // runs of four panels
  int band;     // tiles that cross the weights together, so that both stay in L2
};

struct WideShared {
  static constexpr int kMaxStages = 8;

  std::byte ring[208 * 1024];  // for each stage, each panel's weights and then the input
  std::byte staging[kMultiplyingGroups][kStagingBytes];
  int destinations[kMultiplyingGroups][max_wide_rows(Arithmetic::kBf16)];
  Barrier full[kMaxStages];
  Barrier empty[kMaxStages];  // counts the multiplying warps of both blocks
};
static_assert(sizeof(WideShared) <= kMaxSharedBytes);

// Each thread has its own, with its own place in the ring.
template <Arithmetic kArithmetic>
class WideRing {
  using S = Step<kArithmetic>;
  static constexpr int kWeightsBytes = round_up(kBlockPanels * S::kWeightBytes, 1024);  // of a stage
  static constexpr int kBoxBytes = kBoxRows * kTileRowBytes;

 public:
  using Kernel = void (*)(CUtensorMap, Product, WidePlan);
  static constexpr int kColumns = S::kColumns;
  static constexpr int kMaxRows = max_wide_rows(kArithmetic);
  static constexpr int wider(int rows) { return rows + wide_row_unit(kArithmetic); }

  static void launch(Queue& queue, const char* name, Kernel kernel, const Product& product) {
    WidePlan plan = {
        .steps = ceil_div(product.weights.shape.cols, kColumns),
        .input_tile_bytes = round_up(product.tiling.tile_rows, wide_row_unit(kArithmetic)) * kTileRowBytes,
        .columns = ceil_div(product.weights.panels, kWidePanels),
        .band = product.grouped() ? 1 : 8,
    };
    plan.stage_bytes = kWeightsBytes + S::kInputTiles * plan.input_tile_bytes;
    plan.stages = std::min<int>(sizeof(WideShared::ring) / plan.stage_bytes, WideShared::kMaxStages);
    const int clusters = std::min(queue.sm_count() / kClusterBlocks, product.tiling.tiles * plan.columns);
    queue.launch(name, kernel,
                 {.grid = clusters * kClusterBlocks,
                  .block = kWideThreads,
                  .shared_bytes = sizeof(WideShared),
                  .cluster = kClusterBlocks},
                 make_tensor_map(product.input, kBoxRows), product, plan);
  }

  __device__ WideRing(const Product& product, const WidePlan& plan, WideShared& shared)
      : product_(product), plan_(plan), shared_(shared) {}

  // The whole kernel. Each multiplying warpgroup calls multiply(group, tile, the block's first panel) for
  // each piece of work, which must acquire and release every step.
  template <class Multiply>
  __device__ __forceinline__ void run(const CUtensorMap& input, Multiply multiply) {
    if (threadIdx.x < plan_.stages) {
      shared_.full[threadIdx.x].init(1);
      shared_.empty[threadIdx.x].init(kMultiplyingGroups * kWarpgroup / kWarp *
                                      (S::kWidened ? kWarp + 1 : kClusterBlocks));
      publish_barriers();
    }
    if (threadIdx.x == kWarp) prefetch_map(input);
    cluster_sync();
    await_tiles(product_);
    wait_for_earlier_kernels();
    let_next_kernel_start();

    const int warp = uniform(threadIdx.x / kWarp);
    if (warp < kWarpgroup / kWarp) {
      shrink_registers<40>();
      if (warp == 0) for_each_piece([&](const RowTile& tile, int panel) { load(input, tile, panel); });
      cluster_sync();  // a block may not leave while its peer can still signal it
    } else {
      grow_registers<232>();
      for_each_piece(
          [&](const RowTile& tile, int panel) { multiply(warp / (kWarpgroup / kWarp) - 1, tile, panel); });
      cluster_sync();
    }
  }

  __device__ int steps() const { return plan_.steps; }
  // Waits for the next step and returns its stage.
  __device__ __forceinline__ int acquire(int /*step*/) {
    const int stage = position_.stage;
    shared_.full[stage].wait(position_.parity);
    position_.advance(plan_.stages);
    return stage;
  }
  __device__ __forceinline__ void release(int stage) {
    const int lane = threadIdx.x % kWarp;
    __syncwarp();
    if constexpr (S::kWidened) {
      shared_.empty[stage].arrive();  // each lane answers for its own loads, which racecheck can follow
      if (lane == 0) shared_.empty[stage].arrive_at_peer(cluster_rank() ^ 1);
    } else {
      if (lane < kClusterBlocks) shared_.empty[stage].arrive_at_peer(lane);
    }
  }

  __device__ std::byte* weights(int stage, int panel) const {
    return shared_.ring + stage * plan_.stage_bytes + panel * S::kWeightBytes;
  }
  __device__ std::byte* input(int stage) const { return weights(stage, 0) + kWeightsBytes; }
  __device__ StepOperands operands(int stage, int group) const {
    return {weights(stage, group), input(stage), plan_.input_tile_bytes};
  }

  // The sums of a panel past the end are dropped.
  __device__ int real_panel(int panel) const { return min(panel, product_.weights.panels - 1); }

 private:
  template <class Function>
  __device__ __forceinline__ void for_each_piece(Function function) const {
    const int pieces = product_.tiling.tiles * plan_.columns;
    const int own_panels = blockIdx.x % kClusterBlocks * kBlockPanels;
    for (int piece = blockIdx.x / kClusterBlocks; piece < pieces; piece += gridDim.x / kClusterBlocks) {
      const int first_tile = piece / (plan_.band * plan_.columns) * plan_.band;
      const int band = min(plan_.band, product_.tiling.tiles - first_tile);
      const int inside = piece - first_tile * plan_.columns;
      const RowTile tile = tile_at(product_, first_tile + inside % band);
      if (tile.rows == 0) return;
      function(tile, inside / band * kWidePanels + own_panels);
    }
  }

  __device__ __forceinline__ void load(const CUtensorMap& map, const RowTile& tile, int first_panel) {
    const Reuse reuse = weight_reuse(product_);
    const int boxes = ceil_div(tile.rows, kBoxRows);
#pragma unroll 1
    for (int step = 0; step < plan_.steps; ++step, position_.advance(plan_.stages)) {
      const int stage = position_.stage;
      shared_.empty[stage].wait(position_.parity ^ 1);
      if (!elect_one()) continue;
      Barrier& full = shared_.full[stage];
      const int input_bytes = S::kInputTiles * boxes * kBoxBytes;
      if constexpr (in_strips(S::kWeights)) {
        constexpr int kStrips = kColumns / kStripColumns;
        const StripLoads<S::kWeights> strips(product_.weights, tile.weight, first_panel, kBlockPanels,
                                             kStrips);
        full.arrive_expecting(strips.bytes(step * kStrips) + input_bytes);
        strips.load(step * kStrips, weights(stage, 0), full, reuse);
      } else {
        full.arrive_expecting(kBlockPanels * S::kWeightBytes + input_bytes);
#pragma unroll
        for (int i = 0; i < kBlockPanels; ++i) {
          const int panel = tile.weight * product_.weights.panels + real_panel(first_panel + i);
          load_bulk(weights(stage, i), product_.weights.tile(panel, step * (S::kWeightBytes / kTileBytes)),
                    S::kWeightBytes, full, reuse);
        }
      }
#pragma unroll 1
      for (int box = blockIdx.x % kClusterBlocks; box < boxes; box += kClusterBlocks) {
#pragma unroll
        for (int part = 0; part < S::kInputTiles; ++part) {
          multicast_box(input(stage) + part * plan_.input_tile_bytes + box * kBoxBytes, map,
                        S::input_column(step, part), tile.first + box * kBoxRows, full,
                        (1 << kClusterBlocks) - 1);
        }
      }
    }
  }

  const Product& product_;
  const WidePlan& plan_;
  WideShared& shared_;
  RingPosition position_;
};

}  // namespace baleen::cuda
