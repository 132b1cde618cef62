// The product of int8 and 4-bit weights for tiles of up to 64 rows, which is bound by reading the weights.
//
// These weights are small beside the rows that they meet, and a sliced expert's panel is only a few steps
// long. So blocks stay resident and take work in turn: one tile, and a panel for each of one, two or four
// warpgroups, which share the tile's rows. Two warps fill a ring of stages, running ahead into the next piece
// of work. One streams the rows, and the other the weights, starting before earlier kernels have ended.

#include <algorithm>

#include "backend/cuda/products/output.cuh"
#include "backend/cuda/products/panel.cuh"
#include "backend/cuda/products/row_gather.cuh"
#include "backend/cuda/products/strip_loads.cuh"
#include "backend/cuda/ptx/wgmma_between.cuh"
#include "backend/cuda/runtime/tensor_map.h"

namespace baleen::cuda {
namespace {

constexpr int kMaxGroups = 4;
constexpr int kLoadingThreads = 2 * kWarp;
constexpr int kLeastStages = 3;
constexpr int kMaxStages = 16;
constexpr int kMaxStageSteps = 4;
constexpr int kMaxBoxRows = 16;
constexpr int kGroupStagingBytes = kWarpgroup / kWarp * sizeof(WarpStaging);

// Shared memory holds a header, each warpgroup's staging, and the stages. A stage has some steps of the rows,
// and then the same steps of each panel.
struct StripPlan {
  int groups;   // of a block, that multiply
  int columns;  // runs of that many panels
  int steps;
  int stage_steps;  // a power of two
  int stages;
  int stage_bytes;
  int input_tile_bytes;
  int box_rows;
};

struct alignas(1024) Header {
  Barrier full[kMaxStages];
  Barrier empty[kMaxStages];
};

// Where a step lies in the ring.
struct StepPlace {
  int stage = 0;
  int index = 0;
  bool last = false;  // of its stage
};

// Each thread has its own, with its own place in the ring.
template <Arithmetic kArithmetic>
class StripRing {
  using S = Step<kArithmetic>;
  static constexpr bool kNibbles = has_nibbles(S::kWeights);

 public:
  static constexpr int kColumns = 128;
  static constexpr int kMaxRows = kMaxNarrowRows;
  static constexpr int kStrips = kColumns / kStripColumns;
  static constexpr int kWeightBytes = kStrips * strip_bytes(S::kWeights);  // of one panel's step
  static constexpr int kInputTiles = kColumns * S::kInputBytes / kTileRowBytes;
  // A byte of 4-bit weights takes the tensor cores four times as long as one of int8, so there spare rows
  // show.
  static constexpr int wider(int rows) {
    return rows == 0 || (kNibbles && rows < 48) ? rows + 8 : std::min(2 * rows, +kMaxRows);
  }

  __device__ StripRing(const Product& product, const StripPlan& plan, std::byte* shared)
      : product_(product), plan_(plan), header_(*reinterpret_cast<Header*>(shared)) {}

  __device__ __forceinline__ void run(const CUtensorMap& input) {
    const bool gathering = kNibbles && product_.input_rows != nullptr;
    if (threadIdx.x == kWarp) prefetch_map(input);
    if (threadIdx.x < plan_.stages) {
      header_.full[threadIdx.x].init(gathering ? 1 + kWarp : 2);
      header_.empty[threadIdx.x].init(plan_.groups * kWarpgroup);
      publish_barriers();
    }
    __syncthreads();
    await_tiles(product_);

    const int group = uniform(threadIdx.x / kWarpgroup);
    if (group < plan_.groups) {
      wait_for_earlier_kernels();
      let_next_kernel_start();
      for_each_piece([&](const RowTile& tile, int panel) { multiply(group, tile, panel + group); });
    } else if (uniform(threadIdx.x % kWarpgroup / kWarp) == 0) {
      for_each_piece([&](const RowTile& tile, int panel) { load_weights(tile, panel); });
    } else if (gathering) {
      wait_for_earlier_kernels();
      for_each_piece([&](const RowTile& tile, int /*panel*/) { gather_rows(tile); });
      commit_copies();
      wait_for_copies<0>();
    } else {
      wait_for_earlier_kernels();
      for_each_piece([&](const RowTile& tile, int /*panel*/) { load_rows(tile, input); });
    }
  }

  __device__ int steps() const { return plan_.steps; }
  __device__ __forceinline__ StepPlace acquire(int step) {
    const int index = step & (plan_.stage_steps - 1);
    const StepPlace place = {position_.stage, index,
                             index + 1 == plan_.stage_steps || step + 1 == plan_.steps};
    if (index == 0) header_.full[place.stage].wait(position_.parity);
    if (place.last) position_.advance(plan_.stages);
    return place;
  }
  // Each lane answers for its own loads, which racecheck can follow.
  __device__ __forceinline__ void release(const StepPlace& place) {
    __syncwarp();
    if (place.last) header_.empty[place.stage].arrive();
  }
  __device__ StepOperands operands(const StepPlace& place, int group) const {
    return {weights(place.stage) + (group * plan_.stage_steps + place.index) * kWeightBytes,
            rows(place.stage, place.index), plan_.input_tile_bytes};
  }
  // The sums of a panel past the end are dropped.
  __device__ int real_panel(int panel) const { return min(panel, product_.weights.panels - 1); }

 private:
  __device__ std::byte* rows(int stage, int index) const {
    return reinterpret_cast<std::byte*>(&header_ + 1) + plan_.groups * kGroupStagingBytes +
           stage * plan_.stage_bytes + index * kInputTiles * plan_.input_tile_bytes;
  }
  __device__ std::byte* weights(int stage) const { return rows(stage, plan_.stage_steps); }

  // Calls function(tile, first panel), by whole warps. Each lane looks up one of the block's next 32 pieces,
  // so that a short piece does not wait for its tile.
  template <class Function>
  __device__ __forceinline__ void for_each_piece(Function function) const {
    const int pieces = product_.tiling.tiles * plan_.columns;
#pragma unroll 1
    for (int first = blockIdx.x; first < pieces; first += kWarp * gridDim.x) {
      const int piece = first + threadIdx.x % kWarp * gridDim.x;
      const RowTile tile = piece < pieces ? lane_tile_at(product_, piece / plan_.columns) : RowTile{};
      const int panel = piece % plan_.columns * plan_.groups;
      uint32_t busy = __ballot_sync(kAllLanes, tile.rows > 0);
      const bool last = product_.tiles != nullptr && busy != kAllLanes;
#pragma unroll 1
      for (; busy != 0; busy &= busy - 1) {
        const auto from_lane = [&](int value) { return __shfl_sync(kAllLanes, value, __ffs(busy) - 1); };
        function(RowTile{from_lane(tile.weight), from_lane(tile.first), from_lane(tile.rows)},
                 from_lane(panel));
      }
      if (last) return;
    }
  }

  __device__ __forceinline__ void multiply(int group, const RowTile& tile, int panel) {
    const Matrix& out = product_.out;
    const int lane = threadIdx.x % kWarp;
    // Asked for now and used after the sums, which hide the latency.
    const int destinations[] = {output_row(product_, tile, lane), output_row(product_, tile, kWarp + lane)};
    sum_panel<kArithmetic, wider(0)>(
        *this, product_, group, tile, panel, [&]<int kCount>(const Sums<kCount>& sums) {
          int channel = panel * product_.weights.channels_per_panel();
          asm volatile("" : "+r"(channel));  // or addresses are worked out before the sums, and spill
          if (out.dtype == DType::kF32)
            return store_directly<float>(sums, out, channel, tile.rows,
                                         [&](int row) { return tile.first + row; });
          uint32_t pairs[round_up(2 * kCount, kWarpStagedRows) / 4] = {};
          round_sums(sums, product_, pairs);
          store_by_warp(pairs, product_.weights.gated, out, channel, destinations, tile.rows,
                        reinterpret_cast<WarpStaging*>(&header_ + 1)[threadIdx.x / kWarp]);
        });
  }

  // Calls fill(first step, steps, stage, barrier) as each stage becomes free.
  template <class Fill>
  __device__ __forceinline__ void for_each_stage(Fill fill) {
#pragma unroll 1
    for (int step = 0; step < plan_.steps; step += plan_.stage_steps, position_.advance(plan_.stages)) {
      header_.empty[position_.stage].wait(position_.parity ^ 1);
      fill(step, min(plan_.stage_steps, plan_.steps - step), position_.stage, header_.full[position_.stage]);
      __syncwarp();
    }
  }

  __device__ __forceinline__ void load_weights(const RowTile& tile, int first_panel) {
    const StripLoads<S::kWeights> strips(product_.weights, tile.weight, first_panel, plan_.groups,
                                         plan_.stage_steps * kStrips);
    const Reuse reuse = weight_reuse(product_);
    for_each_stage([&](int step, int /*count*/, int stage, Barrier& full) {
      if (!elect_one()) return;
      full.arrive_expecting(strips.bytes(step * kStrips));
      strips.load(step * kStrips, weights(stage), full, reuse);
    });
  }

  // Rows past the tile's end only reach sums that are dropped, whether they come or not.
  __device__ __forceinline__ void load_rows(const RowTile& tile, const CUtensorMap& input) {
    const int first = min(tile.first, product_.input.rows - 1);
    const int boxed_rows = round_up(tile.rows, plan_.box_rows);
    for_each_stage([&](int step, int count, int stage, Barrier& full) {
      if (!elect_one()) return;
      full.arrive_expecting(count * kInputTiles * boxed_rows * kTileRowBytes);
#pragma unroll 1
      for (int row = 0; row < boxed_rows; row += plan_.box_rows) {
#pragma unroll
        for (int part = 0; part < kMaxStageSteps * kInputTiles; ++part) {
          if (part / kInputTiles >= count) break;
          load_box(rows(stage, 0) + part * plan_.input_tile_bytes + row * kTileRowBytes, input,
                   step * kColumns + part * kColumns / kInputTiles, first + row, full);
        }
      }
    });
  }

  __device__ __forceinline__ void gather_rows(const RowTile& tile) {
    const RowGather gather(product_, tile);
    for_each_stage([&](int step, int count, int stage, Barrier& full) {
#pragma unroll 1
      for (int i = 0; i < count; ++i)
        gather.copy<kInputTiles>((step + i) * kInputTiles * kTileRowBytes, rows(stage, i),
                                 plan_.input_tile_bytes);
      full.arrive_after_copies();
    });
  }

  const Product& product_;
  const StripPlan& plan_;
  Header& header_;
  RingPosition position_;
};

template <Arithmetic kArithmetic>
__global__ void __launch_bounds__(kMaxGroups* kWarpgroup + kLoadingThreads, 1)
    narrow_strip_product(const __grid_constant__ CUtensorMap input, const __grid_constant__ Product product,
                         const __grid_constant__ StripPlan plan) {
  extern __shared__ __align__(1024) std::byte shared[];
  StripRing<kArithmetic>(product, plan, shared).run(input);
}

template <Arithmetic kArithmetic>
void launch(Queue& queue, const Product& product) {
  using Ring = StripRing<kArithmetic>;
  const int tiles = product.tiling.tiles - product.tiling.unlikely;
  const int rows = narrow_tile_rows(product.tiling.tile_rows);

  // As many panels share the rows as leave each multiprocessor several pieces.
  int groups = kMaxGroups;
  while (groups > 1 && tiles * product.weights.panels < 2 * groups * queue.sm_count()) groups /= 2;
  StripPlan plan = {.groups = groups,
                    .columns = ceil_div(product.weights.panels, groups),
                    .steps = ceil_div(product.weights.shape.cols, Ring::kColumns),
                    .stage_steps = 1,
                    .input_tile_bytes = rows * kTileRowBytes,
                    .box_rows = std::min(rows, kMaxBoxRows)};

  // Registers are enough for one block of four warpgroups, two of two, or three of one.
  const int pieces = tiles * plan.columns;
  const int sharers = groups > 1 ? kMaxGroups / groups : pieces > 2 * queue.sm_count() ? 3 : 2;
  const int fixed_bytes = sizeof(Header) + groups * kGroupStagingBytes;
  const int ring_bytes = shared_bytes_for(sharers) - fixed_bytes;
  // Filling a stage takes a warp a few hundred cycles whatever its size, so small steps come several at a
  // time.
  const int step_bytes = Ring::kInputTiles * plan.input_tile_bytes + groups * Ring::kWeightBytes;
  const auto stages_of = [&](int steps) { return ring_bytes / round_up(steps * step_bytes, 1024); };
  const int most_steps = groups == kMaxGroups ? kMaxStageSteps / 2 : kMaxStageSteps;
  while (plan.stage_steps < most_steps && stages_of(2 * plan.stage_steps) >= kLeastStages)
    plan.stage_steps *= 2;
  plan.stage_bytes = round_up(plan.stage_steps * step_bytes, 1024);
  plan.stages = std::min(stages_of(plan.stage_steps), kMaxStages);
  queue.launch("narrow_strip_product", narrow_strip_product<kArithmetic>,
               {.grid = std::min(pieces, sharers * queue.sm_count()),
                .block = groups * kWarpgroup + kLoadingThreads,
                .shared_bytes = static_cast<size_t>(fixed_bytes + plan.stages * plan.stage_bytes)},
               make_tensor_map(product.input, plan.box_rows), product, plan);
}

}  // namespace

void multiply_narrow_strips(Queue& queue, const Product& product) {
  using enum Arithmetic;
  const Arithmetic arithmetic = arithmetic_of(product);
  (arithmetic == kInt8   ? launch<kInt8>
   : arithmetic == kInt4 ? launch<kInt4>
                         : launch<kMxfp4>)(queue, product);
}

}  // namespace baleen::cuda
