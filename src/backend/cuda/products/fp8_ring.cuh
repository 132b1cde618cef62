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
inline constexpr int kScaleSteps = 8;  // whose scales come together, as a row's are then one sector

// Shared memory has a header, the stages, the buffers of scales, and each multiplying warp's staging.
struct Fp8Plan {
  int steps;
  int groups;  // of warps, that multiply
  int stages;
  int step_bytes;  // of a stage: its weights, and then its rows
  int box_rows;
  int scale_pitch;  // of a step: each row's scale, and then those of the weights' even and odd eights
  int scales_at;
  int staging_at;
  int columns;  // pieces across the weights
  int band;     // tiles that cross the weights together, so that both stay in L2
  int prefetch_steps;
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
      : product_(product), plan_(plan), header_(*reinterpret_cast<Fp8Header*>(shared)) {}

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
    const int ahead = plan_.prefetch_steps;
    Fp8Piece piece = piece_at(blockIdx.x);
    int prefetched = plan_.stages * kDepth;  // steps of this piece, and then of the next
#pragma unroll 1
    for (int index = blockIdx.x + gridDim.x; piece.tile.rows > 0; index += gridDim.x) {
      const Fp8Piece next = piece_at(index);
      const int end = next.tile.rows > 0 ? 2 * plan_.steps : plan_.steps;
      const std::byte* const from = first_weights(piece);
      const std::byte* const after = first_weights(next) - plan_.steps * kTileBytes;
      const int apart = part_distance(piece);
      const int next_apart = part_distance(next);
      for_each_stage([&](int step, std::byte* slot, Barrier& full) {
        const int due = min(step + kDepth + ahead, end);
        prefetched = max(prefetched, step + kDepth);
        if (elect_one()) {
          full.arrive_expecting(kDepth * kWeightBytes);
#pragma unroll
          for (int i = 0; i < kDepth * kParts; ++i) {
            load_bulk(slot + i / kParts * plan_.step_bytes + i % kParts * kTileBytes,
                      from + (step + i / kParts) * kTileBytes + i % kParts * apart, kWeightBytes / kParts,
                      full, reuse);
          }
#pragma unroll 1
          for (int at = prefetched; ahead > 0 && at < due; ++at) {
#pragma unroll
            for (int part = 0; part < kParts; ++part) {
              prefetch_to_l2(
                  (at < plan_.steps ? from + part * apart : after + part * next_apart) + at * kTileBytes,
                  kWeightBytes / kParts, reuse);
            }
          }
        }
        prefetched = max(prefetched, due);
      });
      prefetched -= plan_.steps;
      piece = next;
    }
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

  // A thread's two rows of a product are eight apart, and their scales lie side by side.
  __device__ __forceinline__ void stream_scales() {
    constexpr int kAtOnce = kWarp / kScaleSteps;
    const int own_step = threadIdx.x % kScaleSteps;
    const int own_place = threadIdx.x % kWarp / kScaleSteps;
    wait_for_earlier_kernels();
    for_each_piece([&](const Fp8Piece& piece) {
      const RowTile& tile = piece.tile;
      const float* of_weights =
          product_.weights.panel_scales(tile.weight, real_panel(piece.first_weight_row), own_place % 2);
#pragma unroll 1
      for (int first = 0; first < plan_.steps;
           first += kScaleSteps, scales_.advance(Fp8Header::kScaleBuffers)) {
        const int step = min(first + own_step, plan_.steps - 1);
        header_.scales_empty[scales_.stage].wait(scales_.parity ^ 1);
        float* to = scale_buffer() + own_step * plan_.scale_pitch + own_place;
        copy_4_async(to + plan_.scale_pitch - kAtOnce, of_weights + step);
#pragma unroll 1
        for (int sixteen = 0; sixteen < tile.rows; sixteen += 16) {
#pragma unroll
          for (int place = 0; place < 16; place += kAtOnce) {
            const int row = sixteen + (place + own_place) / 2 + own_place % 2 * 8;
            copy_4_async(to + sixteen + place, input_scale_row(product_, tile, row) + step);
          }
        }
        header_.scales_full[scales_.stage].arrive_after_copies();
      }
    });
    commit_copies();
    wait_for_copies<0>();
  }

  // For a multiplying warpgroup. Calls multiply(stage, its scales, release) for each stage of a piece, which
  // calls release() once it has finished with the stage.
  template <class Multiply>
  __device__ __forceinline__ void consume(Multiply multiply) {
#pragma unroll 1
    for (int first = 0; first < plan_.steps;
         first += kScaleSteps, scales_.advance(Fp8Header::kScaleBuffers)) {
      header_.scales_full[scales_.stage].wait(scales_.parity);
      const float* scales = scale_buffer();
      int left = min(kScaleSteps, plan_.steps - first);
#pragma unroll 1
      do {
        header_.full[position_.stage].wait(position_.parity);
        multiply(stage(), scales, [&] {
          const int lane = threadIdx.x % kWarp;
          if (lane < cluster()) header_.empty[position_.stage].arrive_at_peer(lane);
        });
        position_.advance(plan_.stages);
        scales += kDepth * plan_.scale_pitch;
      } while ((left -= kDepth) > 0);
      header_.scales_empty[scales_.stage].arrive();
    }
  }

 private:
  __device__ int cluster() const { return product_.tiling.cluster; }
  __device__ std::byte* shared() const { return reinterpret_cast<std::byte*>(&header_); }
  __device__ std::byte* stage() const {
    return shared() + sizeof(Fp8Header) + position_.stage * kDepth * plan_.step_bytes;
  }
  __device__ float* scale_buffer() const {
    return reinterpret_cast<float*>(shared() + plan_.scales_at) +
           scales_.stage * kScaleSteps * plan_.scale_pitch;
  }

  // The sums of a panel past the end are dropped.
  __device__ int real_panel(int weight_row) const {
    return min(weight_row / kPanelRows, product_.weights.panels - 1);
  }
  __device__ const std::byte* first_weights(const Fp8Piece& piece) const {
    return product_.weights.tile(
               piece.tile.weight * product_.weights.panels + real_panel(piece.first_weight_row), 0) +
           piece.first_weight_row % kPanelRows * kTileRowBytes;
  }
  __device__ int part_distance(const Fp8Piece& piece) const {
    return piece.first_weight_row / kPanelRows + 1 < product_.weights.panels ? plan_.steps * kTileBytes : 0;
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
