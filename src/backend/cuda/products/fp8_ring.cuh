#pragma once

// How the operands of wide FP8 products reach shared memory.
//
// Clusters stay resident and take work in turn: one tile of rows, which their blocks share by multicast, and
// kWidth rows of the weights for each block. Three warps run ahead, into the next piece of work too. One
// streams the weights, starting before earlier kernels have ended, one the rows, and one their scales.

#include <algorithm>

#include "backend/cuda/products/step.cuh"
#include "backend/cuda/products/tiles.cuh"

namespace baleen::cuda {

inline constexpr int kSlabRows = 64;
inline constexpr int kQuad = 4;
inline constexpr int kScaleSteps = 2 * kQuad;  // whose scales come together, as a row's are then one sector

// Shared memory has a header, the stages, the buffers of scales, and each multiplying warp's staging.
struct Fp8Plan {
  int steps;
  int groups;  // of warps, that multiply
  int stages;
  int step_bytes;  // of a stage: its weights, and then its rows
  int box_rows;
  int quads_apart;  // a buffer of scales has every row's first quad, then the second, then the weights' pairs
  bool aligned_scales;
  int scales_at;
  int staging_at;
  int columns;  // pieces across the weights
  int band;     // tiles that cross the weights together, so that both stay in L2

  constexpr int scale_buffer_floats() const { return 2 * quads_apart + 2 * kScaleSteps; }
};

// From some step on, within its quad.
struct StepScales {
  float* rows;     // a quad apart
  float* weights;  // of their even and their odd eights of rows, for each step
};

struct alignas(1024) Fp8Header {
  static constexpr int kMaxStages = 16;
  static constexpr int kScaleBuffers = 2;

  Barrier full[kMaxStages];
  Barrier empty[kMaxStages];  // counts the multiplying warps of the whole cluster
  Barrier scales_full[kScaleBuffers];
  Barrier scales_empty[kScaleBuffers];
};

struct Fp8Piece {
  RowTile tile;  // without rows if there is no more work
  int first_weight_row = 0;
};

// Each thread has its own, with its own place in the ring. A stage has kDepth steps.
template <int kWidth, int kDepth>
class Fp8Ring {
  static constexpr int kParts = ceil_div(kWidth, kPanelRows);

 public:
  static constexpr int kWeightBytes = kWidth * kTileRowBytes;

  __device__ Fp8Ring(const Product& product, const Fp8Plan& plan, std::byte* shared)
      : product_(product),
        plan_(plan),
        // Or the compiler works the address out again at every step, from a slow register.
        header_(*static_cast<Fp8Header*>(__cvta_shared_to_generic(uniform(shared_address(shared))))) {}

  __device__ __forceinline__ void set_up() {
    if (threadIdx.x < plan_.stages) {
      header_.full[threadIdx.x].init(2);
      header_.empty[threadIdx.x].init(plan_.groups * kWarpgroup / kWarp * cluster());
    }
    if (threadIdx.x < Fp8Header::kScaleBuffers) {
      header_.scales_full[threadIdx.x].init(kWarp);
      header_.scales_empty[threadIdx.x].init(plan_.groups * kWarpgroup);
    }
    publish_barriers();
    cluster_sync();
    await_tiles(product_);
  }

  // By whole warps.
  template <class Function>
  __device__ __forceinline__ void for_each_piece(Function function) const {
#pragma unroll 1
    for (int index = blockIdx.x;; index += gridDim.x) {
      const Fp8Piece piece = piece_at(index);
      if (piece.tile.rows == 0) return;
      function(piece);
    }
  }

  __device__ __forceinline__ void stream_weights() {
    const Reuse reuse = weight_reuse(product_);
    const TiledWeights& weights = product_.weights;
    for_each_piece([&](const Fp8Piece& piece) {
      const int row = piece.first_weight_row;
      const std::byte* const from = weights.tile(piece.tile.weight * weights.panels + real_panel(row), 0) +
                                    row % kPanelRows * kTileRowBytes;
      const int apart = (real_panel(row + kPanelRows) - real_panel(row)) * plan_.steps * kTileBytes;
      for_each_stage([&](int step, std::byte* slot, Barrier& full) {
        if (!elect_one()) return;
        full.arrive_expecting(kDepth * kWeightBytes);
#pragma unroll
        for (int i = 0; i < kDepth * kParts; ++i) {
          load_bulk(slot + i / kParts * plan_.step_bytes + i % kParts * kTileBytes,
                    from + (step + i / kParts) * kTileBytes + i % kParts * apart, kWeightBytes / kParts, full,
                    reuse);
        }
      });
    });
  }

  // Rows past the tile's end only reach sums that are dropped, whether they come or not.
  __device__ __forceinline__ void stream_rows(const CUtensorMap& map) {
    const int first_row = cluster_rank() * plan_.box_rows;
    wait_for_earlier_kernels();
    for_each_piece([&](const Fp8Piece& piece) {
      const int rows = round_up(piece.tile.rows, plan_.box_rows);
      for_each_stage([&](int step, std::byte* slot, Barrier& full) {
        if (!elect_one()) return;
        full.arrive_expecting(kDepth * rows * kTileRowBytes);
#pragma unroll 1
        for (int row = first_row; row < rows; row += cluster() * plan_.box_rows) {
#pragma unroll
          for (int i = 0; i < kDepth; ++i) {
            std::byte* to = slot + i * plan_.step_bytes + kWeightBytes + row * kTileRowBytes;
            if (cluster() == 1) {
              load_box(to, map, (step + i) * kFp8Block, piece.tile.first + row, full);
            } else {
              multicast_box(to, map, (step + i) * kFp8Block, piece.tile.first + row, full,
                            (1 << cluster()) - 1);
            }
          }
        }
      });
    });
  }

  // In quads where the rows allow, as single words take enough of the shared memory's time to slow the
  // products.
  __device__ __forceinline__ void stream_scales() {
    const int lane = threadIdx.x % kWarp;
    wait_for_earlier_kernels();
    for_each_piece([&](const Fp8Piece& piece) {
      const RowTile& tile = piece.tile;
      const float* of_weights =
          product_.weights.panel_scales(tile.weight, real_panel(piece.first_weight_row), lane % 2);
#pragma unroll 1
      for (int first = 0; first < plan_.steps;
           first += kScaleSteps, scales_.advance(Fp8Header::kScaleBuffers)) {
        header_.scales_empty[scales_.stage].wait(scales_.parity ^ 1);
        const StepScales buffer = scale_buffer();
        if (lane < 2 * kScaleSteps)
          copy_4_async(buffer.weights + lane, of_weights + min(first + lane / 2, plan_.steps - 1));
        const int step = first + lane % 2 * kQuad;
        const int count = min(plan_.steps - step, +kQuad);
#pragma unroll 1
        for (int top = 0; top < tile.rows; top += kWarp / 2) {
          const int row = top + lane / 2;
          float* to = buffer.rows + lane % 2 * plan_.quads_apart + row * kQuad;
          const float* from = input_scale_row(product_, tile, row) + step;
          if (plan_.aligned_scales) {
            if (count > 0) copy_up_to_16_async(to, from, count * sizeof(float));
          } else {
#pragma unroll
            for (int i = 0; i < kQuad; ++i) {
              if (i < count) copy_4_async(to + i, from + i);
            }
          }
        }
        header_.scales_full[scales_.stage].arrive_after_copies();
      }
    });
    commit_copies();
    wait_for_copies<0>();
  }

  // For a multiplying warpgroup. Calls multiply(stage, its scales, look_ahead, release) for each stage of a
  // piece. That calls look_ahead() while its last products run, and release() once they have ended.
  template <class Multiply>
  __device__ __forceinline__ void consume(Multiply multiply) {
    bool arrived = false;
#pragma unroll 1
    for (int first = 0; first < plan_.steps;
         first += kScaleSteps, scales_.advance(Fp8Header::kScaleBuffers)) {
      header_.scales_full[scales_.stage].wait(scales_.parity);
      const unsigned end = min(kScaleSteps, plan_.steps - first);
      unsigned step = 0;
#pragma unroll 1
      do {
        if (!arrived) header_.full[position_.stage].wait(position_.parity);
        const std::byte* own = stage();
        Barrier& empty = header_.empty[position_.stage];
        position_.advance(plan_.stages);
        multiply(
            own, scale_buffer(step),
            [&] { arrived = header_.full[position_.stage].has_ended(position_.parity); },
            [&] {
              if (const int lane = threadIdx.x % kWarp; lane < cluster()) empty.arrive_at_peer(lane);
            });
      } while ((step += kDepth) < end);
      header_.scales_empty[scales_.stage].arrive();
    }
  }

 private:
  __device__ int cluster() const { return product_.tiling.cluster; }
  __device__ std::byte* shared() const { return reinterpret_cast<std::byte*>(&header_); }
  __device__ std::byte* stage() const {
    return shared() + sizeof(Fp8Header) + position_.stage * kDepth * plan_.step_bytes;
  }
  __device__ StepScales scale_buffer(unsigned step = 0) const {
    float* buffer =
        reinterpret_cast<float*>(shared() + plan_.scales_at) + scales_.stage * plan_.scale_buffer_floats();
    return {buffer + step / kQuad * plan_.quads_apart + step % kQuad,
            buffer + 2 * plan_.quads_apart + 2 * step};
  }

  // The sums of a panel past the end are dropped.
  __device__ int real_panel(int weight_row) const {
    return min(weight_row / kPanelRows, product_.weights.panels - 1);
  }

  // `index` counts blocks, so that those of a cluster have the same tile.
  __device__ __forceinline__ Fp8Piece piece_at(int index) const {
    const int piece = index >> (cluster() / 2);
    if (piece >= product_.tiling.tiles * plan_.columns) return {};
    const int first_tile = piece / (plan_.band * plan_.columns) * plan_.band;
    const int band = min(plan_.band, product_.tiling.tiles - first_tile);
    const int inside = piece - first_tile * plan_.columns;
    return {tile_at(product_, first_tile + inside % band),
            (inside / band * cluster() + (index & (cluster() - 1))) * kWidth};
  }

  // Calls fill(first step, stage, barrier) as each stage becomes free.
  template <class Fill>
  __device__ __forceinline__ void for_each_stage(Fill fill) {
#pragma unroll 1
    for (int step = 0; step < plan_.steps; step += kDepth, position_.advance(plan_.stages)) {
      header_.empty[position_.stage].wait(position_.parity ^ 1);
      fill(step, stage(), header_.full[position_.stage]);
      __syncwarp();
    }
  }

  const Product& product_;
  const Fp8Plan& plan_;
  Fp8Header& header_;
  RingPosition position_;
  RingPosition scales_;
};

}  // namespace baleen::cuda
