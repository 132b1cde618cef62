// One kernel for every product. A block streams some bands of a weight and a tile of rows through the
// pipeline, and each of its waves keeps the sums of a few bands by a few fragments of rows.
//
// The small tiles are bound by reading the weights, and by latency: they leave room for the next kernel's
// blocks, which fetch weights while they wait. The wide tile is bound by the matrix instruction.

#include "backend/cuda/portable/product.h"

#include <algorithm>

#include "backend/cuda/portable/results.cuh"
#include "backend/cuda/target/pipeline.cuh"

namespace baleen::cuda::portable {
namespace {

constexpr int kSlabBytes = 128;  // of a row

template <class F, Tile kTile>
struct Block {
  using Format = F;
  static constexpr DType kWeights = Format::kWeights;
  static constexpr bool kWide = kTile == Tile::kWide;
  static constexpr int kRows = rows_of(kTile);
  static constexpr int kBands = bands_of(kTile, kWeights);
  // A thin block is one chain of instructions, so it has a further wave that does nothing else.
  static constexpr int kCopyThreads = (kWide ? 8 : 4) * Lanes::kCount;
  static constexpr int kFirstWave = kTile == Tile::kThin ? 4 : 0;
  static constexpr int kThreads = kCopyThreads + (kFirstWave > 0 ? Lanes::kCount : 0);
  static constexpr int kMostStages = kTile == Tile::kThin ? 8 : 4;
  static constexpr int kResident = kWide ? 1 : kTile == Tile::kSquare ? 2 : 3;

  static __device__ __forceinline__ bool copies() { return kFirstWave == 0 || wave_index() < kFirstWave; }
  static __device__ __forceinline__ bool multiplies() { return wave_index() >= kFirstWave; }

  // Waves take the fragments of rows in turn, so that they share a short tile evenly.
  static constexpr int kBandWaves = std::min(kBands, 4);
  static constexpr int kRowWaves = kWide ? 2 : 1;
  static constexpr int kWaveBands = kBands / kBandWaves;
  static constexpr int kWaveFragments = kRows / kFragmentRows / kRowWaves;

  // A stage has the bands, and then slabs of swizzled rows.
  static constexpr int kBf16Steps = kWide ? 1 : kTile == Tile::kThin ? 4 : 2;
  static constexpr int kSteps = kWide ? 1 : has_nibbles(kWeights) ? 2 * kBf16Steps : kBf16Steps;
  static constexpr int kColumns = kSteps * Format::kStepColumns;
  static constexpr int kPieces = kColumns / Format::kPieceColumns;
  static constexpr int kBandBytes = kPieces * Format::kPieceBytes;
  static constexpr int kWeightBytes = round_up(kBands * kBandBytes, kSlabBytes);
  static constexpr int kSlabs = kColumns * Format::kRowValueBytes / kSlabBytes;

  // A lone fragment has room only for the rows that there are.
  static constexpr int slab_rows(int tile_rows) { return kRows == kFragmentRows ? tile_rows : kRows; }
  static constexpr int stage_bytes(int tile_rows) {
    return kWeightBytes + kSlabs * slab_rows(tile_rows) * kSlabBytes;
  }
  static_assert(stage_bytes(kRows) <= Stages::kLargestBytes);
};

// A thread's copies of the weights, which all come from one band.
template <class Block>
class BandCopies {
  static constexpr int kBandThreads = Block::kCopyThreads / Block::kBands;
  static constexpr int kPieceChunks = Block::Format::kPieceBytes / 16;
  static constexpr int kChunks = Block::kPieces * kPieceChunks;

 public:
  static constexpr int kCount = ceil_div(kChunks, kBandThreads);

  __device__ __forceinline__ BandCopies(const TiledWeights& weights, int weight) {
    constexpr int kPieceBytes = Block::Format::kPieceBytes;
    const int band = blockIdx.x * Block::kBands + threadIdx.x / kBandThreads;
    const int panel = band / kPanelBands;
    if constexpr (in_strips(Block::kWeights)) {
      from_ = weights.tiles + weights.first_band(weight, panel) * kPieceBytes;
      stride_ = weights.bands_in(panel) * kPieceBytes;
      pieces_ = weights.strips_per_panel();
    } else {
      from_ = weights.tile(weight * weights.panels + panel, 0);
      pieces_ = weights.tiles_per_panel;
    }
    from_ += band % kPanelBands * kPieceBytes;
    if (band >= bands_of(weights)) pieces_ = 0;
  }

  template <class Copy>
  __device__ __forceinline__ void operator()(int stage, Copy copy) const {
    if (!Block::copies()) return;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const unsigned chunk = i * kBandThreads + threadIdx.x % kBandThreads;
      const int piece = stage * Block::kPieces + chunk / kPieceChunks;
      if (chunk < kChunks) {
        copy(i, threadIdx.x / kBandThreads * Block::kBandBytes + chunk * 16,
             from_ + (piece * stride_ + chunk % kPieceChunks * 16), piece < pieces_);
      }
    }
  }

 private:
  const std::byte* from_;
  int stride_ = kTileBytes;
  int pieces_;
};

// Its copies of the input: the same chunk of every slab of a few rows. What lies in place of the rows past
// the tile's end reaches only sums that are dropped.
template <class Block>
class RowCopies {
  static constexpr int kRowsAtOnce = Block::kCopyThreads / 8;
  static constexpr int kOwn = ceil_div(Block::kRows, kRowsAtOnce);

 public:
  static constexpr int kCount = kOwn * Block::kSlabs;

  __device__ __forceinline__ RowCopies(const Product& product, const RowTile& tile)
      : input_(product.input),
        rows_(tile.rows),
        row_bytes_(product.weights.shape.cols * Block::Format::kRowValueBytes),
        slab_bytes_(Block::slab_rows(product.tile_rows) * kSlabBytes) {
#pragma unroll
    for (int i = 0; i < kOwn; ++i) sources_[i] = input_row(product, tile, row(i));
  }

  template <class Copy>
  __device__ __forceinline__ void operator()(int stage, Copy copy) const {
    if (!Block::copies()) return;
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      if (row(i) >= rows_) continue;
      const auto* from = static_cast<const std::byte*>(input_.data) +
                         int64_t{sources_[i]} * (input_.stride * Block::Format::kRowValueBytes);
#pragma unroll
      for (int slab = 0; slab < Block::kSlabs; ++slab) {
        const int byte = (stage * Block::kSlabs + slab) * kSlabBytes + threadIdx.x % 8 * 16;
        copy(BandCopies<Block>::kCount + i * Block::kSlabs + slab,
             Block::kWeightBytes + slab * slab_bytes_ + swizzled(row(i), threadIdx.x % 8), from + byte,
             byte < row_bytes_);
      }
    }
  }

 private:
  static __device__ __forceinline__ int row(int i) { return i * kRowsAtOnce + threadIdx.x / 8; }

  const Matrix& input_;
  int sources_[kOwn];
  int rows_;
  int row_bytes_;
  int slab_bytes_;
};

// One wave's sums.
template <class Block>
class Wave {
  using Format = typename Block::Format;
  static constexpr int kBands = Block::kWaveBands;
  static constexpr int kFragments = Block::kWaveFragments;
  using AllSums = Sums<typename Format::Sum>[kFragments][kBands];

 public:
  __device__ __forceinline__ Wave(const Product& product, const RowTile& tile)
      : product_(product), tile_(tile) {
    if constexpr (Format::kBlockScales) {
      const TiledWeights& weights = product.weights;
      const int panel = min(band_of_weight(0) / kPanelBands, weights.panels - 1);
      block_scales_ = static_cast<int>(weights.panel_scales(tile.weight, panel, 0) - weights.scales);
    }
    if constexpr (Format::kBlockScales && Format::kRowScales) {
      for_each_row([&](int fragment, int own, int row) {
        row_scales_[fragment][own] = input_row(product, tile, row) * product.scales.stride;
      });
    }
  }

  // Code for each number of fragments, as a branch between them would keep their loads from overlapping.
  template <int kUsed = kFragments, class Refill>
  __device__ __forceinline__ void add(int index, const std::byte* stage, Refill refill) {
    constexpr int kFewer = Block::kWeights == DType::kBf16 ? kUsed - 1 : kUsed / 2;
    if constexpr (kFewer > 0) {
      if (first_row(kFewer) >= tile_.rows) return add<kFewer>(index, stage, refill);
    }
    // Half of a wide block's waves refill at once and the others later, so some are always multiplying.
    const bool late = Block::kWide && !Format::kBlockScales && wave_index() >= Block::kBandWaves;
    if (!late) refill();
    if (!Block::multiplies()) return;
    if constexpr (Format::kBlockScales) {
#pragma unroll
      for (int step = 0; step < Block::kSteps; ++step)
        add_scaled<kUsed>(stage, step, index * Block::kSteps + step);
    } else {
      add_runs<kUsed, Block::kSteps * Format::kStepRuns>(sums_, stage, 0);
    }
    if (late) refill();
  }

  template <bool kPairs, class Gate>
  __device__ __forceinline__ void store(Gate gate) const {
    if (!Block::multiplies()) return;
    int destinations[kFragments][kOwnRows];  // first, so that their loads overlap
    for_each_row([&](int fragment, int own, int row) {
      destinations[fragment][own] = output_row(product_, tile_, row);
    });
    for_each_row([&](int fragment, int own, int row) {
      if (row >= tile_.rows) return;
      const ResultRow<Format> result(product_, tile_, row, destinations[fragment][own]);
#pragma unroll
      for (int band = 0; band < kBands; ++band)
        result.template store<kPairs>(band_of_weight(band), sums_[fragment][band].at[own], gate);
    });
  }

 private:
  static __device__ __forceinline__ int band_of_block(int band) {
    return wave_index() % Block::kBandWaves * kBands + band;
  }
  static __device__ __forceinline__ int band_of_weight(int band) {
    return blockIdx.x * Block::kBands + band_of_block(band);
  }
  static __device__ __forceinline__ int first_row(int fragment) {
    return (fragment * Block::kRowWaves + wave_index() / Block::kBandWaves % Block::kRowWaves) *
           kFragmentRows;
  }
  template <class Visit>
  static __device__ __forceinline__ void for_each_row(Visit visit) {
#pragma unroll
    for (int fragment = 0; fragment < kFragments; ++fragment) {
#pragma unroll
      for (int own = 0; own < kOwnRows; ++own) visit(fragment, own, first_row(fragment) + left_row(own));
    }
  }

  __device__ __forceinline__ auto load_band(const std::byte* stage, int band, int run) const {
    return Format::load(stage + band_of_block(band) * Block::kBandBytes, run);
  }
  __device__ __forceinline__ Fragment load_rows(const std::byte* stage, int fragment, int run) const {
    const int rows = Block::slab_rows(product_.tile_rows);
    const std::byte* first =
        stage + Block::kWeightBytes + (run / 2 * rows + first_row(fragment)) * kSlabBytes;
    return load_left([&](int row, int chunk) {
      return first + swizzled(Block::kRows == kFragmentRows ? min(row, rows - 1) : row, run % 2 * 4 + chunk);
    });
  }

  template <int kUsed, int kRuns>
  __device__ __forceinline__ void add_runs(AllSums& sums, const std::byte* stage, int first) const {
    // A lone chain of instructions has nothing else to hide its loads behind, so several come first.
    constexpr int kAtOnce = kBands * kFragments * Format::kTerms == 1 ? std::min(kRuns, 4) : 1;
    // Unrolled, a wide block's widening of FP8 would take more registers than there are.
    constexpr int kUnrolled = Block::kWide && Format::kBlockScales ? 1 : kRuns;
#pragma unroll kUnrolled
    for (int run = first; run < first + kRuns; run += kAtOnce) {
      typename Format::Weights weights[kAtOnce][kBands];
#pragma unroll
      for (int i = 0; i < kAtOnce * kBands; ++i)
        weights[i / kBands][i % kBands] = load_band(stage, i % kBands, run + i / kBands);
#pragma unroll
      for (int fragment = 0; fragment < kUsed; ++fragment) {
        Fragment rows[kAtOnce];
#pragma unroll
        for (int i = 0; i < kAtOnce; ++i) rows[i] = load_rows(stage, fragment, run + i);
#pragma unroll
        for (int i = 0; i < kAtOnce * kBands; ++i)
          Format::multiply_add(sums[fragment][i % kBands], rows[i / kBands], weights[i / kBands][i % kBands]);
      }
    }
  }

  // A step is one column of FP8 blocks. It is summed apart, and then sum = fma(partial, scales, sum).
  template <int kUsed>
  __device__ __forceinline__ void add_scaled(const std::byte* stage, int step, int block) {
    const TiledWeights& weights = product_.weights;
    if (block >= weights.tiles_per_panel) return;
    // Of the even and the odd eights of the weight's rows.
    const float block_scales[] = {weights.panel_scales(0, 0, 0)[block_scales_ + block],
                                  weights.panel_scales(0, 0, 1)[block_scales_ + block]};
    AllSums partials = {};
    add_runs<kUsed, Format::kStepRuns>(partials, stage, step * Format::kStepRuns);
    for_each_row([&](int fragment, int own, int /*row*/) {
      if (fragment >= kUsed) return;
      const float row_scale =
          Format::kRowScales
              ? row_of<float>(product_.scales, 0)[row_scales_[fragment][own] + block] * kFp8SumFactor
              : 1.0F;
#pragma unroll
      for (int i = 0; i < 4 * kBands; ++i) {
        float& sum = sums_[fragment][i / 4].at[own][i % 4];
        sum = fmaf(partials[fragment][i / 4].at[own][i % 4], block_scales[i % 4 / 2] * row_scale, sum);
      }
    });
  }

  const Product& product_;
  RowTile tile_;
  AllSums sums_ = {};
  int block_scales_ = 0;                       // where the panel's begin
  int row_scales_[kFragments][kOwnRows] = {};  // where each row's begin
};

// The loads bypass L1, which may be stale for a kernel that has not yet waited.
__device__ __forceinline__ RowTile tile_at(const Product& product, int index) {
  if (product.tiles != nullptr) {
    const int4 tile = __ldcv(reinterpret_cast<const int4*>(product.tiles + index));
    return {tile.x, tile.y, tile.z};
  }
  if (product.picks != nullptr) {
    const int pick = __ldcv(reinterpret_cast<const int*>(product.picks + index));
    if (pick == static_cast<int>(ExpertId::kNone)) return {};
    const bool real = pick >= 0 && pick < product.weights.count;
    fault_if(!real);
    return {pick, index, real ? 1 : 0};
  }
  const int first = index * product.tile_rows;
  return {0, first, min(product.tile_rows, product.out.rows - first)};
}

template <class Block>
__global__ void __launch_bounds__(Block::kThreads, Block::kResident)
    product_kernel(const __grid_constant__ Product product, const Stages stages) {
  if ((product.tiles != nullptr || product.picks != nullptr) && !product.tiles_settled)
    wait_for_earlier_kernels();
  let_next_kernel_start();
#pragma unroll 1
  for (int index = blockIdx.y; index < product.tile_count; index += gridDim.y) {
    const RowTile tile = tile_at(product, index);
    if (tile.rows == 0 && product.tiles != nullptr) break;
    if (tile.rows == 0) continue;
    if (index != blockIdx.y) __syncthreads();
    Wave<Block> wave(product, tile);
    run_pipeline<BandCopies<Block>::kCount + RowCopies<Block>::kCount, Block::kMostStages>(
        stages, ceil_div(product.weights.shape.cols, Block::kColumns),
        BandCopies<Block>(product.weights, tile.weight), RowCopies<Block>(product, tile),
        [&](int step, const std::byte* stage, auto refill) { wave.add(step, stage, refill); });
    if (product.weights.gated) {
      with_gate(product.gating, [&](auto gate) { wave.template store<true>(gate); });
    } else if (product.out.dtype == DType::kBf16 && product.out.cols % 2 == 0) {
      wave.template store<true>(Ungated{});
    } else {
      wave.template store<false>(Ungated{});
    }
    if (Block::kWide) break;  // which has no registers for what a loop would keep
  }
  if (blockIdx.x == 0 && blockIdx.y == 0) wait_for_earlier_kernels();
}

template <class Block>
void launch(Queue& queue, const Product& product, size_t shared_bytes) {
  constexpr int kMostGridRows = 65535;
  const int steps = ceil_div(product.weights.shape.cols, Block::kColumns);
  const Stages stages = Stages::within(shared_bytes, Block::stage_bytes(product.tile_rows),
                                       std::min(steps + 1, +Block::kMostStages));
  const int tiles = Block::kWide ? product.tile_count : std::min(product.likely_tiles, kMostGridRows);
  const dim3 grid(ceil_div(bands_of(product.weights), Block::kBands), tiles);
  queue.launch("portable product", product_kernel<Block>,
               {.grid = grid, .block = Block::kThreads, .shared_bytes = stages.total_bytes()}, product,
               stages);
}

template <class Format>
void multiply_as(Queue& queue, const Product& product, size_t shared_bytes) {
  switch (product.tile) {
    case Tile::kThin:
      return launch<Block<Format, Tile::kThin>>(queue, product, shared_bytes);
    case Tile::kNarrow:
      return launch<Block<Format, Tile::kNarrow>>(queue, product, shared_bytes);
    case Tile::kSquare:
      return launch<Block<Format, Tile::kSquare>>(queue, product, shared_bytes);
    case Tile::kWide:
      return launch<Block<Format, Tile::kWide>>(queue, product, shared_bytes);
  }
}

auto multiplier_of(DType weights, DType input) {
  switch (weights) {
    case DType::kF32:
      return multiply_as<Format<DType::kF32>>;
    case DType::kF16:
      return multiply_as<Format<DType::kF16>>;
    case DType::kFp8:
      return input == weights ? multiply_as<Format<DType::kFp8, true>> : multiply_as<Format<DType::kFp8>>;
    case DType::kInt8:
      return multiply_as<Format<DType::kInt8, true>>;
    case DType::kInt4:
      return multiply_as<Format<DType::kInt4>>;
    case DType::kMxfp4:
      return multiply_as<Format<DType::kMxfp4>>;
    case DType::kBf16:
      break;
  }
  return multiply_as<Format<DType::kBf16>>;
}

}  // namespace

void multiply(Queue& queue, const Product& product, size_t shared_bytes) {
  multiplier_of(product.weights.shape.dtype, product.input.dtype)(queue, product, shared_bytes);
}

}  // namespace baleen::cuda::portable
