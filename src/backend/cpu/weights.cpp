#include "backend/cpu/weights.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "backend/cpu/memory.h"
#include "core/error.h"

namespace baleen::cpu {
namespace {

StripMatrix take_strips(Arena& arena, const WeightShape& shape) {
  StripMatrix matrix{shape};
  matrix.data = arena.take<std::byte>(matrix.halves() * matrix.half_bytes());
  matrix.scales = arena.take<std::byte>(matrix.halves() * matrix.half_scale_bytes());
  return matrix;
}

WeightShape gate_up_shape(const MlpShape& shape) { return {shape.dtype, 2 * shape.width, shape.hidden}; }
WeightShape down_shape(const MlpShape& shape) { return {shape.dtype, shape.hidden, shape.width}; }
WeightShape absorbing_shape(const LatentShape& shape) {
  return {shape.dtype, shape.heads * LatentShape::kLatent, LatentShape::kUnrotated};
}

// Calls `action` with an integer as wide as the dtype.
template <class Action>
void with_bits_of(DType dtype, const Action& action) {
  if (size_of(dtype) == 4) return action(uint32_t{});
  if (size_of(dtype) == 2) return action(uint16_t{});
  action(uint8_t{});
}

// Calls visit(step, slot, column) for each element of one row. A step has kColumns columns.
template <class Bits, int kColumns = 2, class Visit>
void visit_row(const StripMatrix& matrix, PanelOrder order, int row, const Visit& visit) {
  const int in_panel = row % order.rows;
  const size_t step_size = stored_bytes(matrix.shape.dtype, kColumns * order.rows) / sizeof(Bits);
  unsigned slots[kColumns];
  for (int c = 0; c < kColumns; ++c) slots[c] = order.slot(matrix.shape.dtype, in_panel, c);
  for (int first = 0; first < matrix.shape.cols; first += matrix.block_depth()) {
    const int end = first + matrix.depth_at(first);
    auto* step = reinterpret_cast<Bits*>(matrix.panel(row - in_panel, first));
    for (int col = first; col < end; col += kColumns, step += step_size) {
#pragma GCC unroll 4
      for (int c = 0; c < kColumns; ++c) visit(step, slots[c], static_cast<unsigned>(col + c));
    }
  }
}

// 4-bit codes need their place to be zero beforehand.
void pack_row(const StripMatrix& matrix, PanelOrder order, int row, const std::byte* stored) {
  const DType dtype = matrix.shape.dtype;
  const auto* bytes = reinterpret_cast<const uint8_t*>(stored);
  if (bits_of(dtype) == 4) {
    visit_row<uint8_t, step_columns(DType::kInt4)>(
        matrix, order, row, [bytes](uint8_t* step, unsigned slot, unsigned col) {
          step[slot / 2] |= (bytes[col / 2] >> col % 2 * 4 & 0xF) << slot % 2 * 4;
        });
  } else if (dtype == DType::kInt8) {
    visit_row<uint8_t, step_columns(DType::kInt8)>(
        matrix, order, row,
        [bytes](uint8_t* step, unsigned slot, unsigned col) { step[slot] = bytes[col] + kInt8Offset; });
  } else {
    with_bits_of(dtype, [&]<class Bits>(Bits) {
      visit_row<Bits>(matrix, order, row, [stored](Bits* step, unsigned slot, unsigned col) {
        step[slot] = reinterpret_cast<const Bits*>(stored)[col];
      });
    });
  }
}

// Half a strip as its source gives it, with zeros for the rows past the end.
struct StoredHalf {
  std::vector<std::byte> rows;
  std::vector<float> scales;

  void read(const WeightSource& source, int first) {
    const WeightShape& shape = source.shape;
    const int count = std::min(shape.rows - first, kHalfStrip);
    rows.resize(kHalfStrip * shape.row_bytes());
    source.read_rows(first, count, rows.data());
    std::fill(rows.begin() + static_cast<ptrdiff_t>(count * shape.row_bytes()), rows.end(), std::byte{0});
    if (!shape.scaled()) return;

    scales.assign(static_cast<size_t>(ceil_div(kHalfStrip, shape.block_rows())) * shape.scale_cols(), 0.0F);
    source.read_scales(first / shape.block_rows(), ceil_div(count, shape.block_rows()), 0, shape.scale_cols(),
                       scales.data());
    // The kernels widen a NaN code of FP8 to a number, so its scale carries the fault instead.
    for (int block = 0; shape.dtype == DType::kFp8 && block < shape.scale_cols(); ++block) {
      if (has_nan(shape.cols, block * kFp8Block)) scales[block] = NAN;
    }
  }

  bool has_nan(int cols, int first_col) const {
    const size_t depth = std::min(kFp8Block, cols - first_col);
    for (size_t at = first_col; at < rows.size(); at += cols) {
      if (std::memchr(&rows[at], 0x7F, depth) != nullptr || std::memchr(&rows[at], 0xFF, depth) != nullptr)
        return true;
    }
    return false;
  }
};

// A matrix that is being packed from one source, or from two that alternate by half strips.
class Packing {
 public:
  Packing(const StripMatrix& matrix, std::vector<const WeightSource*> sources)
      : matrix_(matrix), sources_(std::move(sources)) {
    const WeightShape& shape = matrix.shape;
    require(shape.cols > 0 && shape.cols % 32 == 0,
            "a weight has {} columns, and the CPU back end needs a multiple of 32", shape.cols);
    require(shape.dtype != DType::kInt8 || shape.cols <= kMostInt8Columns,
            "an int8 weight has {} columns, and the limit is {}", shape.cols, kMostInt8Columns);
  }

  int halves() const { return matrix_.halves(); }

  void pack_half(int half, PanelOrder order, StoredHalf& stored) const {
    const int top = half * kHalfStrip;
    stored.read(*sources_[half % sources_.size()], static_cast<int>(half / sources_.size()) * kHalfStrip);
    if (bits_of(matrix_.shape.dtype) == 4) std::memset(matrix_.panel(top, 0), 0, matrix_.half_bytes());
    for (int r = 0; r < kHalfStrip; ++r)
      pack_row(matrix_, order, top + r, &stored.rows[r * matrix_.shape.row_bytes()]);

    const int scale_cols = matrix_.shape.scale_cols();
    for (int c = 0; c < scale_cols; ++c) {
      std::byte* to = matrix_.scale(top, c);
      for (int r = 0; r < matrix_.scale_rows_in_half(); ++r)
        put_scale(stored.scales[r * scale_cols + c], to, r);
    }
  }

 private:
  void put_scale(float scale, std::byte* scales, int index) const {
    if (matrix_.shape.dtype == DType::kMxfp4) {
      scales[index] = std::byte{to_e8m0(scale)};
    } else if (matrix_.shape.dtype == DType::kInt4) {
      reinterpret_cast<uint16_t*>(scales)[index] = to_bf16(scale);
    } else {
      reinterpret_cast<float*>(scales)[index] = scale;
    }
  }

  StripMatrix matrix_;
  std::vector<const WeightSource*> sources_;
};

void pack(const Context& context, const std::vector<Packing>& packings) {
  // A task fills about a huge page, so that threads seldom wait for each other's page faults.
  constexpr int kHalvesPerTask = 16;
  std::vector<std::pair<const Packing*, int>> tasks;
  for (const Packing& packing : packings) {
    for (int half = 0; half < packing.halves(); half += kHalvesPerTask) tasks.emplace_back(&packing, half);
  }
  std::vector<StoredHalf> stored(context.pool.threads());
  context.pool.run(static_cast<int>(tasks.size()), [&](int task, int thread) {
    const auto [packing, first] = tasks[task];
    for (int half = first; half < std::min(first + kHalvesPerTask, packing->halves()); ++half) {
      packing->pack_half(half, context.kernels.panels, stored[thread]);
    }
  });
}

// A head's key rows are exactly one row of FP8 blocks, so their scales carry over.
WeightSource transposed_keys(const LatentShape& shape, const WeightSource& up) {
  constexpr int kHeadRows = LatentShape::kUnrotated + LatentShape::kValue;
  constexpr int kLatent = LatentShape::kLatent;
  constexpr int kKey = LatentShape::kUnrotated;
  const size_t head_bytes = kKey * up.shape.row_bytes();
  auto transposed = std::make_shared<std::vector<std::byte>>(shape.heads * head_bytes);
  std::vector<std::byte> keys(head_bytes);
  for (int head = 0; head < shape.heads; ++head) {
    up.read_rows(head * kHeadRows, kKey, keys.data());
    with_bits_of(shape.dtype, [&]<class Bits>(Bits) {
      const auto* from = reinterpret_cast<const Bits*>(keys.data());
      auto* to = reinterpret_cast<Bits*>(&(*transposed)[head * head_bytes]);
      for (int r = 0; r < kKey; ++r) {
        for (int c = 0; c < kLatent; ++c) to[c * kKey + r] = from[r * kLatent + c];
      }
    });
  }
  const size_t row_bytes = absorbing_shape(shape).row_bytes();
  return {
      .shape = absorbing_shape(shape),
      .read_rows = [=](int first, int count,
                       void* out) { std::memcpy(out, &(*transposed)[first * row_bytes], count * row_bytes); },
      .read_scales =
          [&up](int first_row, int rows, int /*first_col*/, int /*cols*/, float* out) {
            const int each = up.shape.scale_cols();
            for (int r = first_row; r < first_row + rows; ++r)
              up.read_scales(r / each * 2, 1, r % each, 1, out++);
          }};
}

void require_shape(const WeightSource& source, const WeightShape& expected) {
  require(source.shape == expected, "a weight is {} [{}, {}] where {} [{}, {}] is expected",
          name_of(source.shape.dtype), source.shape.rows, source.shape.cols, name_of(expected.dtype),
          expected.rows, expected.cols);
}

MlpWeights::One take_mlp(Arena& arena, const MlpShape& shape) {
  MlpWeights::One one{take_strips(arena, gate_up_shape(shape)), take_strips(arena, down_shape(shape))};
  if (shape.biased) {
    one.gate_up_bias = arena.take<float>(2 * shape.width);
    one.down_bias = arena.take<float>(shape.hidden);
  }
  return one;
}

void copy_biases(const MlpSource& source, const MlpWeights::One& one) {
  float* out = one.gate_up_bias;
  for (size_t first = 0; first < source.gate_bias.size(); first += kHalfStrip)
    out = std::copy_n(&source.up_bias[first], kHalfStrip,
                      std::copy_n(&source.gate_bias[first], kHalfStrip, out));
  std::ranges::copy(source.down_bias, one.down_bias);
}

template <class Weights>
Arena allocate_for(Weights& weights) {
  const size_t bytes = packed_bytes(weights.shape);
  weights.memory = allocate(bytes);
  return Arena({weights.memory.get(), bytes});
}

}  // namespace

size_t packed_bytes(const WeightShape& shape) {
  Arena arena;
  take_strips(arena, shape);
  return arena.used_bytes();
}

size_t packed_bytes(const MlpShape& shape) {
  Arena arena;
  take_mlp(arena, shape);
  return shape.count * arena.used_bytes();
}

std::vector<std::span<std::byte>> MlpWeights::parts_of(int index) const {
  const size_t bytes = packed_bytes(shape) / shape.count;
  return {{memory.get() + index * bytes, bytes}};
}

size_t packed_bytes(const LatentShape& shape) {
  return packed_bytes(shape.up_projection()) + packed_bytes(absorbing_shape(shape));
}

std::unique_ptr<PackedMatrix> pack_matrix(const Context& context, const WeightSource& source) {
  auto weights = std::make_unique<MatrixWeights>();
  weights->shape = source.shape;
  Arena arena = allocate_for(*weights);
  weights->matrix = take_strips(arena, source.shape);
  pack(context, {Packing(weights->matrix, {&source})});
  return weights;
}

std::unique_ptr<PackedMlps> pack_mlps(const Context& context, std::span<const MlpSource> sources) {
  require(!sources.empty(), "there are no MLPs to pack");
  const WeightShape gate = sources[0].gate.shape;
  auto weights = std::make_unique<MlpWeights>();
  weights->shape = MlpShape::of(sources);
  Arena arena = allocate_for(*weights);
  std::vector<Packing> packings;
  for (const MlpSource& source : sources) {
    require_shape(source.gate, gate);
    require_shape(source.up, gate);
    require_shape(source.down, down_shape(weights->shape));
    const MlpWeights::One one = take_mlp(arena, weights->shape);
    copy_biases(source, one);
    weights->each.push_back(one);
    packings.push_back({one.gate_up, {&source.gate, &source.up}});
    packings.push_back({one.down, {&source.down}});
  }
  pack(context, packings);
  return weights;
}

std::unique_ptr<PackedLatent> pack_latent(const Context& context, const LatentShape& shape,
                                          const WeightSource& up_projection) {
  require_shape(up_projection, shape.up_projection());
  require(!is_quantized(shape.dtype) || shape.dtype == DType::kFp8, "kv_b_proj cannot be packed as {}",
          name_of(shape.dtype));
  auto weights = std::make_unique<LatentWeights>();
  weights->shape = shape;
  Arena arena = allocate_for(*weights);
  weights->up = take_strips(arena, shape.up_projection());
  weights->absorbing = take_strips(arena, absorbing_shape(shape));
  const WeightSource keys = transposed_keys(shape, up_projection);
  pack(context, {Packing(weights->up, {&up_projection}), Packing(weights->absorbing, {&keys})});
  return weights;
}

void unpack_row(const StripMatrix& matrix, PanelOrder order, int row, float* out) {
  const auto unpack = [&]<class Bits>(Bits, const auto& widened) {
    visit_row<Bits>(matrix, order, row,
                    [&](const Bits* step, unsigned slot, unsigned col) { out[col] = widened(step[slot]); });
  };
  if (matrix.shape.dtype == DType::kF32) {
    unpack(float{}, std::identity());
  } else if (matrix.shape.dtype == DType::kBf16) {
    unpack(uint16_t{}, from_bf16);
  } else {
    unpack(uint16_t{}, from_f16);
  }
}

}  // namespace baleen::cpu
