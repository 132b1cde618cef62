// The product of int8 and 4-bit weights for tiles of up to 64 rows, which is bound by reading the weights.
//
// These weights are small beside the rows that they meet, and a sliced expert's panel is only a few steps
// long. So blocks stay resident and take work in turn: one tile, and a panel for each of one, two or four
// warpgroups, which share the tile's rows. Two warps fill a ring of stages, running ahead into the next piece
// of work. One streams the rows, and the other the weights, starting before earlier kernels have ended.

#include <algorithm>

#include "backend/cuda/products/panel.cuh"
#include "backend/cuda/products/strip_loads.cuh"

namespace baleen::cuda {
namespace {

constexpr int kMaxGroups = 4;
constexpr int kLoadingThreads = 2 * kWarp;
constexpr int kMaxStages = 16;

// Shared memory holds a header, each warpgroup's staging, and the stages: the rows, and then each panel's
// strips.
struct StripPlan {
  int groups;   // of a block, that multiply
  int columns;  // runs of that many panels
  int steps;
  int stages;
  int stage_bytes;
  int staging_bytes;
  int input_tile_bytes;
};

struct alignas(1024) Header {
  Barrier full[kMaxStages];
  Barrier empty[kMaxStages];
  int destinations[kMaxGroups][kMaxNarrowRows];
};

// Each thread has its own, with its own place in the ring.
template <Arithmetic kArithmetic>
class StripRing {
  using S = Step<kArithmetic>;

 public:
  static constexpr int kColumns = 128;
  static constexpr int kMaxRows = kMaxNarrowRows;
  static constexpr int kStrips = kColumns / kStripColumns;
  static constexpr int kWeightBytes = kStrips * strip_bytes(S::kWeights);  // of one panel's step
  static constexpr int kInputTiles = kColumns * S::kInputBytes / kTileRowBytes;
  static constexpr int wider(int rows) { return rows == 0 ? 8 : 2 * rows; }

  __device__ StripRing(const Product& product, const StripPlan& plan, std::byte* shared)
      : product_(product), plan_(plan), header_(*reinterpret_cast<Header*>(shared)) {}

  __device__ __forceinline__ void run() {
    if (threadIdx.x < plan_.stages) {
      header_.full[threadIdx.x].init(1 + kWarp);
      header_.empty[threadIdx.x].init(plan_.groups * kWarpgroup);
      publish_barriers();
    }
    __syncthreads();
    await_tiles(product_);

    const int group = uniform(threadIdx.x / kWarpgroup);
    if (group < plan_.groups) {
      wait_for_earlier_kernels();
      let_next_kernel_start();
      for_each_piece([&](const RowTile& tile, int panel) {
        multiply_panel<kArithmetic>(*this, product_, group, tile, panel + group);
      });
    } else if (uniform(threadIdx.x % kWarpgroup / kWarp) == 0) {
      for_each_piece([&](const RowTile& tile, int panel) { load_weights(tile, panel); });
    } else {
      wait_for_earlier_kernels();
      for_each_piece([&](const RowTile& tile, int /*panel*/) { gather_rows(tile); });
      commit_copies();
      wait_for_copies<0>();
    }
  }

  __device__ int steps() const { return plan_.steps; }
  __device__ __forceinline__ int acquire() {
    const int stage = position_.stage;
    header_.full[stage].wait(position_.parity);
    fence_async_proxy();
    position_.advance(plan_.stages);
    return stage;
  }
  __device__ __forceinline__ void release(int stage) {
    __syncwarp();
    header_.empty[stage].arrive();
  }
  __device__ StepOperands operands(int stage, int group) const {
    return {weights(stage, group), rows(stage), plan_.input_tile_bytes};
  }
  // A panel past the end repeats the last, and its sums are dropped.
  __device__ int real_panel(int panel) const { return min(panel, product_.weights.panels - 1); }
  __device__ std::byte* staging(int group) const {
    return reinterpret_cast<std::byte*>(&header_ + 1) + group * plan_.staging_bytes;
  }
  __device__ int* destinations(int group) const { return header_.destinations[group]; }

 private:
  __device__ std::byte* rows(int stage) const { return staging(plan_.groups) + stage * plan_.stage_bytes; }
  __device__ std::byte* weights(int stage, int group) const {
    return rows(stage) + kInputTiles * plan_.input_tile_bytes + group * kWeightBytes;
  }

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

  // Calls fill(step, stage, barrier) in one lane, as each stage becomes free.
  template <class Fill>
  __device__ __forceinline__ void for_each_stage(Fill fill) {
#pragma unroll 1
    for (int step = 0; step < plan_.steps; ++step, position_.advance(plan_.stages)) {
      header_.empty[position_.stage].wait(position_.parity ^ 1);
      if (elect_one()) fill(step, position_.stage, header_.full[position_.stage]);
      __syncwarp();
    }
  }

  __device__ __forceinline__ void load_weights(const RowTile& tile, int first_panel) {
    const StripLoads<S::kWeights, kStrips> strips(product_.weights, tile.weight, first_panel, plan_.groups);
    const Reuse reuse = weight_reuse(product_);
    for_each_stage([&](int step, int stage, Barrier& full) {
      full.arrive_expecting(strips.bytes(step));
      strips.load(step, weights(stage, 0), full, reuse);
    });
  }

  // Each lane copies the same 16 bytes of a step from several rows, wherever they lie.
  __device__ __forceinline__ void gather_rows(const RowTile& tile) {
    constexpr int kRowLanes = kInputTiles * 8;
    constexpr int kPassRows = kWarp / kRowLanes;
    const Matrix& input = product_.input;
    const int own_row = threadIdx.x % kWarp / kRowLanes;
    const int chunk = threadIdx.x % kRowLanes;
    uint32_t sources[kMaxRows / kPassRows] = {};
#pragma unroll
    for (int row = 0; row < kMaxRows; row += kPassRows) {
      if (row / 8 * 8 >= tile.rows) continue;
      const int index = tile.first + min(row + own_row, tile.rows - 1);
      sources[row / kPassRows] =
          product_.input_rows != nullptr ? product_.input_rows[index] : min(index, input.rows - 1);
    }
    const uint32_t stride = input.stride * S::kInputBytes;
#pragma unroll 1
    for (int step = 0; step < plan_.steps; ++step, position_.advance(plan_.stages)) {
      const int byte = (step * kRowLanes + chunk) * 16;
      const bool inside = byte < input.cols * S::kInputBytes;
      const std::byte* from = static_cast<const std::byte*>(input.data) + (inside ? byte : 0);
      std::byte* to = rows(position_.stage) + chunk / 8 * plan_.input_tile_bytes;
      header_.empty[position_.stage].wait(position_.parity ^ 1);
#pragma unroll
      for (int row = 0; row < kMaxRows; row += kPassRows) {
        if (row / 8 * 8 >= tile.rows) continue;
        copy_16_async(to + row / 8 * 8 * kTileRowBytes + swizzled(row % 8 + own_row, chunk % 8),
                      from + uint64_t{sources[row / kPassRows]} * stride, inside);
      }
      header_.full[position_.stage].arrive_after_copies();
    }
  }

  const Product& product_;
  const StripPlan& plan_;
  Header& header_;
  RingPosition position_;
};

template <Arithmetic kArithmetic>
__global__ void __launch_bounds__(kMaxGroups* kWarpgroup + kLoadingThreads, 1)
    narrow_strip_product(const __grid_constant__ Product product, const __grid_constant__ StripPlan plan) {
  extern __shared__ __align__(1024) std::byte shared[];
  StripRing<kArithmetic>(product, plan, shared).run();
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
                    .staging_bytes = rows > kStagedRows ? kStagingBytes : kStagingBytes / 2,
                    .input_tile_bytes = rows * kTileRowBytes};
  plan.stage_bytes = round_up(Ring::kInputTiles * plan.input_tile_bytes + groups * Ring::kWeightBytes, 1024);

  // Registers are enough for one block of four warpgroups, two of two, or three of one.
  const int pieces = tiles * plan.columns;
  const int sharers = groups > 1 ? kMaxGroups / groups : pieces > 2 * queue.sm_count() ? 3 : 2;
  const int fixed_bytes = sizeof(Header) + groups * plan.staging_bytes;
  plan.stages = std::min((shared_bytes_for(sharers) - fixed_bytes) / plan.stage_bytes, kMaxStages);
  queue.launch("narrow_strip_product", narrow_strip_product<kArithmetic>,
               {.grid = std::min(pieces, sharers * queue.sm_count()),
                .block = groups * kWarpgroup + kLoadingThreads,
                .shared_bytes = static_cast<size_t>(fixed_bytes + plan.stages * plan.stage_bytes)},
               product, plan);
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
