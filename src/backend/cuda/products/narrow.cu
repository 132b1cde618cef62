// The product of floating-point weights for tiles of up to 64 rows, which is bound by reading the weights and
// by latency.
//
// A block takes one tile and one panel, or a half or quarter panel where there would otherwise be too few
// blocks; wgmma then also multiplies whatever follows in shared memory, and those sums are dropped. One
// warpgroup multiplies. One warp streams the rows, and another the weights, starting before earlier kernels
// have ended. Blocks are small, so that the next kernel's fit beside them. Where there turn out to be more
// tiles than were likely, blocks start afresh on the rest.

#include <algorithm>

#include "backend/cuda/products/output.cuh"
#include "backend/cuda/products/tiles.cuh"
#include "backend/cuda/runtime/tensor_map.h"

namespace baleen::cuda {
namespace {

constexpr int kThreads = kWarpgroup + 2 * kWarp;
constexpr int kMaxStages = 16;
constexpr int kMaxStageSteps = 8;
constexpr int kMaxSlices = 4;

// What a dense product fetches while earlier kernels run: its ring, then up to this much more into L2. It
// asks at three quarters of the memory's rate, as a burst would queue ahead of those kernels' own loads.
constexpr int kPrefetchBytes = 16 << 20;
constexpr int kPrefetchBytesPerCycle = 2600;

// A stage is a run of slots, each with one step's weights and then its input.
struct NarrowPlan {
  int slices;  // blocks that share a panel
  int steps;   // of a block
  int stage_steps;
  int stages;
  int weight_bytes;    // of a slot
  int box_rows;        // of the input, that a step copies
  int prefetch_steps;  // past the ring
  int pause_cycles;    // between early loads, or zero
};

struct alignas(1024) Header {
  Barrier full[kMaxStages];
  Barrier empty[kMaxStages];
  Barrier started;  // the earlier kernels have ended
  int destinations[kMaxNarrowRows];
};

// With kAllParts, one block adds up all the parts of K.
template <Arithmetic kArithmetic, int kRows, bool kAllParts = false>
class NarrowBlock {
  using S = Step<kArithmetic>;
  static constexpr int kInputTileBytes = kRows * kTileRowBytes;
  // Then each lane answers for its own loads when it frees a stage, which racecheck can follow.
  static constexpr bool kLoadsFromStages = kArithmetic != Arithmetic::kBf16;

 public:
  static constexpr int kInputBytes = S::kInputTiles * kInputTileBytes;

  __device__ NarrowBlock(const Product& product, const NarrowPlan& plan, std::byte* shared)
      : product_(product),
        plan_(plan),
        header_(*reinterpret_cast<Header*>(shared)),
        slots_(shared + sizeof(Header)) {}

  __device__ void run(const CUtensorMap& input) {
    if (threadIdx.x == kWarp) prefetch_map(input);
    set_up_barriers();
    await_tiles(product_);
    int index = blockIdx.z;
    RowTile tile = tile_at(product_, index);
    if (tile.rows == 0) return wait_for_earlier_kernels();
    const int warp = uniform(threadIdx.x / kWarp);
#pragma unroll 1
    while (true) {
      if (warp < kWarpgroup / kWarp) {
        multiply(tile);
      } else if (warp == kWarpgroup / kWarp) {
        if (elect_one()) stream_weights(tile);
      } else {
        stream_rows(tile, input);
      }

      index += gridDim.z;
      if (index >= product_.tiling.tiles) return;
      __syncwarp();
      tile = tile_at(product_, index);
      if (tile.rows == 0) return;
      retire_barriers();
      set_up_barriers();
    }
  }

 private:
  __device__ void set_up_barriers() {
    if (threadIdx.x < plan_.stages) {
      header_.full[threadIdx.x].init(S::kScaledInput ? 2 + kWarp : 2);
      if (threadIdx.x == 0) header_.started.init(1);
      header_.empty[threadIdx.x].init(kLoadsFromStages ? kWarpgroup : kWarpgroup / kWarp);
      publish_barriers();
    }
    __syncthreads();
  }

  __device__ void retire_barriers() {
    __syncthreads();
    if (threadIdx.x < plan_.stages) {
      header_.full[threadIdx.x].invalidate();
      if (threadIdx.x == 0) header_.started.invalidate();
      header_.empty[threadIdx.x].invalidate();
    }
  }

  __device__ bool in_parts() const {
    return kArithmetic == Arithmetic::kBf16 && kRows < kMaxNarrowRows && product_.tiling.parts > 1;
  }
  __device__ int slice() const { return in_parts() ? 0 : blockIdx.x; }
  __device__ int steps_before() const { return in_parts() ? blockIdx.x * plan_.steps : 0; }
  static __device__ int panel() { return blockIdx.y; }
  __device__ int slot_bytes() const { return plan_.weight_bytes + kInputBytes; }
  __device__ int ring_steps() const { return plan_.stages * plan_.stage_steps; }

  // The scales of FP8 rows follow the last slot, in the slots' order.
  __device__ float* scales_of(int stage) const {
    return reinterpret_cast<float*>(slots_ + ring_steps() * slot_bytes()) + stage * plan_.stage_steps * kRows;
  }

  // Whether the earlier kernels still run after a pause.
  __device__ bool pause() {
    const uint32_t start = clock();
    do {
      if (header_.started.has_ended(0)) return false;
    } while (static_cast<uint32_t>(clock()) - start < plan_.pause_cycles);
    return true;
  }

  // Calls function(position, first slot, first step, end step) for each stage in turn.
  template <class Function>
  __device__ __forceinline__ void for_each_stage(Function function) const {
    RingPosition ring;
    int step = 0;
#pragma unroll 1
    do {
      const int end = min(step + plan_.stage_steps, plan_.steps);
      function(ring, slots_ + ring.stage * plan_.stage_steps * slot_bytes(), step, end);
      ring.advance(plan_.stages);
      step = end;
    } while (step < plan_.steps);
  }

  __device__ void stream_weights(const RowTile& tile) {
    const std::byte* from =
        product_.weights.tile(tile.weight * product_.weights.panels + panel(), steps_before()) +
        slice() * plan_.weight_bytes;
    const Reuse reuse = weight_reuse(product_);
    bool early = plan_.pause_cycles > 0;
    for_each_stage([&](RingPosition ring, std::byte* slot, int step, int end) {
      if (step == ring_steps()) {
#pragma unroll 1
        for (int ahead = step; ahead < min(step + plan_.prefetch_steps, plan_.steps); ++ahead) {
          if (!pause()) break;
          prefetch_to_l2(from + ahead * S::kWeightBytes, plan_.weight_bytes);
        }
      }
      header_.empty[ring.stage].wait(ring.parity ^ 1);
      Barrier& full = header_.full[ring.stage];
      full.arrive_expecting((end - step) * plan_.weight_bytes);
#pragma unroll 1
      for (; step < end; ++step, slot += slot_bytes()) {
        if (early) early = pause();
        load_bulk(slot, from + step * S::kWeightBytes, plan_.weight_bytes, full, reuse);
      }
    });
  }

  // Rows past the tile's end only reach sums that are dropped, whether they come or not.
  __device__ void stream_rows(const RowTile& tile, const CUtensorMap& input) {
    const int first = min(tile.first, product_.input.rows - 1);
    const int lane = threadIdx.x % kWarp;
    wait_for_earlier_kernels();
    if (lane == 0) header_.started.arrive();
    for_each_stage([&](RingPosition ring, std::byte* slot, int first_step, int end) {
      header_.empty[ring.stage].wait(ring.parity ^ 1);
      Barrier& full = header_.full[ring.stage];
      if (elect_one()) {
        full.arrive_expecting((end - first_step) * S::kInputTiles * plan_.box_rows * kTileRowBytes);
#pragma unroll 1
        for (int step = first_step; step < end; ++step, slot += slot_bytes()) {
#pragma unroll
          for (int part = 0; part < S::kInputTiles; ++part) {
            load_box(slot + plan_.weight_bytes + part * kInputTileBytes, input,
                     S::input_column(steps_before() + step, part), first, full);
          }
        }
      }
      if constexpr (S::kScaledInput) {
#pragma unroll 1
        for (int row = lane; row < tile.rows; row += kWarp) {
          const float* from = input_scale_row(product_, tile, row) + first_step;
#pragma unroll 1
          for (int i = 0; i < end - first_step; ++i)
            copy_4_async(scales_of(ring.stage) + i * kRows + row, from + i);
        }
        full.arrive_after_copies();
      }
    });
    if constexpr (S::kScaledInput) {
      commit_copies();
      wait_for_copies<0>();
    }
  }

  // The cluster's first block adds the others' sums to its own, in order, and alone returns true.
  __device__ __forceinline__ bool add_parts(Sums<kRows / 2>& sums) {
    float4* const own = reinterpret_cast<float4*>(slots_) + threadIdx.x;
    sync_threads(1, kWarpgroup);  // every warp has finished with the slots
#pragma unroll
    for (int i = 0; i < kRows / 2; i += 4)
      own[i / 4 * kWarpgroup] = {sums[i], sums[i + 1], sums[i + 2], sums[i + 3]};
    cluster_sync();
    if (blockIdx.x == 0) {
#pragma unroll
      for (int i = 0; i < kRows / 2; i += 4) {
        float4 others[kParts - 1];
#pragma unroll
        for (int part = 1; part < kParts; ++part)
          others[part - 1] = load_from_peer(own + i / 4 * kWarpgroup, part);
#pragma unroll
        for (const float4& other : others) {
          sums[i] += other.x;
          sums[i + 1] += other.y;
          sums[i + 2] += other.z;
          sums[i + 3] += other.w;
        }
      }
    }
    cluster_sync();
    return blockIdx.x == 0;
  }

  __device__ void multiply(const RowTile& tile) {
    PanelSums<kArithmetic, kRows> panel_sums(product_, tile, panel());
    Sums<kRows / 2> totals;
#pragma unroll
    for (float& total : totals) total = -0.0F;  // which changes no sum, not even a zero
    wait_for_earlier_kernels();
    let_next_kernel_start();
    if (threadIdx.x < tile.rows) header_.destinations[threadIdx.x] = output_row(product_, tile, threadIdx.x);
    sync_threads(1, kWarpgroup);

    for_each_stage([&](RingPosition ring, const std::byte* slot, int step, int end) {
      const bool refilled = step + ring_steps() < plan_.steps;
      const float* scales = scales_of(ring.stage);
      header_.full[ring.stage].wait(ring.parity);
#pragma unroll 1
      do {
        panel_sums.add(step, {slot, slot + plan_.weight_bytes, kInputTileBytes, scales});
        slot += slot_bytes();
        scales += kRows;
      } while (++step < end);
      if constexpr (kAllParts) {
        if (end % (plan_.steps / kParts) == 0) panel_sums.move_into(totals);
      }
      if (!refilled) return;
      if (panel_sums.kAsynchronous) wgmma_wait<0>();
      __syncwarp();
      if (kLoadsFromStages || threadIdx.x % kWarp == 0) header_.empty[ring.stage].arrive();
    });
    auto& last = panel_sums.finish();
    auto& sums = kAllParts ? totals : last;
    if (in_parts() && !add_parts(sums)) return;

    if (threadIdx.x * plan_.slices >= kWarpgroup) return;
    const int channels = product_.weights.channels_per_panel();
    const int channel = panel() * channels + slice() * channels / plan_.slices;
    const auto destination = [&](int row) { return header_.destinations[row]; };
    if (product_.weights.gated) {
      with_gate(product_.gating, [&](auto gate) {
        store_directly<uint16_t>(sums, product_.out, channel, tile.rows, destination, gate);
      });
    } else if (product_.out.dtype == DType::kBf16) {
      store_directly<uint16_t>(sums, product_.out, channel, tile.rows, destination);
    } else {
      store_directly<float>(sums, product_.out, channel, tile.rows, destination);
    }
  }

  const Product& product_;
  const NarrowPlan& plan_;
  Header& header_;
  std::byte* slots_;
};

template <Arithmetic kArithmetic, int kRows, bool kAllParts>
__global__ void __launch_bounds__(kThreads, kRows <= 16 ? 3 : 2)
    narrow_product(const __grid_constant__ CUtensorMap input, const __grid_constant__ Product product,
                   const __grid_constant__ NarrowPlan plan) {
  extern __shared__ __align__(1024) std::byte shared[];
  NarrowBlock<kArithmetic, kRows, kAllParts>(product, plan, shared).run(input);
}

template <Arithmetic kArithmetic, int kRows, bool kAllParts = false>
void launch(Queue& queue, const Product& product) {
  using S = Step<kArithmetic>;
  const int tiles = product.tiling.tiles - product.tiling.unlikely;
  const int parts = kAllParts ? 1 : product.tiling.parts;
  const int whole_blocks = product.weights.panels * tiles * parts;

  NarrowPlan plan = {.slices = 1, .steps = ceil_div(product.weights.shape.cols, S::kColumns) / parts};
  while (!S::kWidened && parts == 1 && plan.slices < kMaxSlices &&
         2 * plan.slices * whole_blocks <= queue.sm_count()) {
    plan.slices *= 2;
  }
  plan.weight_bytes = S::kWeightBytes / plan.slices;
  plan.box_rows = std::min({kRows, product.tiling.tile_rows, product.input.rows});

  // Two blocks share a multiprocessor, or up to four where that saves a second wave.
  const int per_sm = ceil_div(whole_blocks, queue.sm_count());
  const int sharers = kRows <= 16 && per_sm <= 4 ? std::max(per_sm, 2) : 2;
  const int slot_bytes = plan.weight_bytes + NarrowBlock<kArithmetic, kRows>::kInputBytes;
  const int step_bytes = slot_bytes + (S::kScaledInput ? kRows * sizeof(float) : 0);
  const int fixed_bytes = sizeof(Header) + std::max(0, kTileBytes - slot_bytes);  // wgmma reads past a slice
  const int slots = (shared_bytes_for(sharers) - fixed_bytes) / step_bytes;
  plan.stage_steps = kAllParts ? 1 : std::clamp(slots / (kRows <= 16 ? 4 : 3), 1, kMaxStageSteps);
  plan.stages = std::min({slots / plan.stage_steps, ceil_div(plan.steps, plan.stage_steps), kMaxStages});
  if (!product.grouped()) {
    const int running = std::min(whole_blocks * plan.slices, sharers * queue.sm_count());
    plan.prefetch_steps = kPrefetchBytes / (running * plan.weight_bytes);
    plan.pause_cycles = running * plan.weight_bytes / kPrefetchBytesPerCycle;
  }

  queue.launch(
      "narrow_product", narrow_product<kArithmetic, kRows, kAllParts>,
      {.grid = dim3(plan.slices * parts, product.weights.panels, tiles),
       .block = kThreads,
       .shared_bytes = static_cast<size_t>(fixed_bytes + plan.stages * plan.stage_steps * step_bytes),
       .cluster = parts},
      make_tensor_map(product.input, plan.box_rows), product, plan);
}

template <Arithmetic kArithmetic>
void launch(Queue& queue, const Product& product) {
  const int rows = product.tiling.tile_rows;
  if (rows <= 8) return launch<kArithmetic, 8>(queue, product);
  if (rows <= 16) return launch<kArithmetic, 16>(queue, product);
  if (rows <= 32) return launch<kArithmetic, 32>(queue, product);
  launch<kArithmetic, kMaxNarrowRows>(queue, product);
}

}  // namespace

void multiply_narrow(Queue& queue, const Product& product) {
  using enum Arithmetic;
  switch (arithmetic_of(product)) {
    case kBf16:
      if (product.tiling.parts > 1 && product.tiling.tile_rows == kMaxNarrowRows)
        return launch<kBf16, kMaxNarrowRows, true>(queue, product);
      return launch<kBf16>(queue, product);
    case kFp8:
      return launch<kFp8>(queue, product);
    case kFp8Weights:
      return launch<kFp8Weights>(queue, product);
    case kF16Weights:
      return launch<kF16Weights>(queue, product);
    case kF32Weights:
      return launch<kF32Weights>(queue, product);
    case kInt8:
    case kInt4:
    case kMxfp4:
      return multiply_narrow_strips(queue, product);
  }
}

}  // namespace baleen::cuda
