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
  matrix.data = arena.take<std::byte>(matrix.strips() * matrix.strip_bytes());
  matrix.scales = arena.take<float>(size_t{2} * matrix.strips() * shape.scale_cols());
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

// Calls visit(element, column) for each element of one row.
template <class Bits, class Visit>
void visit_row(const StripMatrix& matrix, PanelOrder order, int row, const Visit& visit) {
  const int in_panel = row % order.rows;
  const int panel_row = row % kHalfStrip - in_panel;
  const int even = order.slot(matrix.shape.dtype, in_panel, 0);
  const int odd = order.slot(matrix.shape.dtype, in_panel, 1);
  for (int first = 0; first < matrix.shape.cols; first += matrix.block_depth()) {
    const int depth = matrix.depth_at(first);
    Bits* step = reinterpret_cast<Bits*>(matrix.block(row / kStripRows, row / kHalfStrip % 2, first)) +
                 panel_row * depth;
    for (int col = first; col < first + depth; col += 2, step += 2 * order.rows) {
      visit(step[even], col);
      visit(step[odd], col + 1);
    }
  }
}

// A matrix that is being packed from one source, or from two that alternate by half strips.
class Packing {
 public:
  Packing(const StripMatrix& matrix, std::vector<const WeightSource*> sources)
      : matrix_(matrix), sources_(std::move(sources)) {
    require(matrix.shape.cols > 0 && matrix.shape.cols % 32 == 0,
            "a weight has {} columns, and the CPU back end needs a multiple of 32", matrix.shape.cols);
    for (const WeightSource* source : sources_) scales_.push_back(read_all_scales(*source));
  }

  int strips() const { return matrix_.strips(); }

  void pack_strip(int strip, PanelOrder order, std::vector<std::byte>& rows) const {
    const size_t row_bytes = matrix_.shape.row_bytes();
    rows.resize(kHalfStrip * row_bytes);
    for (int half = 2 * strip; half < 2 * strip + 2; ++half) {
      const size_t which = half % sources_.size();
      const WeightSource& source = *sources_[which];
      const int first = static_cast<int>(half / sources_.size()) * kHalfStrip;
      const int count = std::clamp(source.shape.rows - first, 0, kHalfStrip);
      if (count > 0) source.read_rows(first, count, rows.data());
      std::fill(rows.begin() + static_cast<ptrdiff_t>(count * row_bytes), rows.end(), std::byte{0});

      with_bits_of(matrix_.shape.dtype, [&]<class Bits>(Bits) {
        for (int r = 0; r < kHalfStrip; ++r) {
          const auto* row = reinterpret_cast<const Bits*>(&rows[r * row_bytes]);
          visit_row<Bits>(matrix_, order, half * kHalfStrip + r, [row](Bits& to, int col) { to = row[col]; });
        }
      });
      for (int block = 0; block < source.shape.scale_cols(); ++block) {
        const float scale = scales_[which][first / kFp8Block * source.shape.scale_cols() + block];
        // The kernels widen a NaN code to a number, so its scale carries the fault instead.
        matrix_.block_scales(strip, block * kFp8Block)[half % 2] = has_nan(rows, block) ? NAN : scale;
      }
    }
  }

 private:
  bool has_nan(const std::vector<std::byte>& codes, int block) const {
    const size_t depth = matrix_.depth_at(block * kFp8Block);
    for (size_t at = static_cast<size_t>(block) * kFp8Block; at < codes.size(); at += matrix_.shape.cols) {
      if (std::memchr(&codes[at], 0x7F, depth) != nullptr ||
          std::memchr(&codes[at], 0xFF, depth) != nullptr) {
        return true;
      }
    }
    return false;
  }

  StripMatrix matrix_;
  std::vector<const WeightSource*> sources_;
  std::vector<std::vector<float>> scales_;
};

void pack(const Context& context, const std::vector<Packing>& packings) {
  // A task fills about a huge page, so that threads seldom wait for each other's page faults.
  constexpr int kStripsPerTask = 8;
  std::vector<std::pair<const Packing*, int>> tasks;
  for (const Packing& packing : packings) {
    for (int strip = 0; strip < packing.strips(); strip += kStripsPerTask)
      tasks.emplace_back(&packing, strip);
  }
  std::vector<std::vector<std::byte>> rows(context.pool.threads());
  context.pool.run(static_cast<int>(tasks.size()), [&](int task, int thread) {
    const auto [packing, first] = tasks[task];
    for (int strip = first; strip < std::min(first + kStripsPerTask, packing->strips()); ++strip) {
      packing->pack_strip(strip, context.kernels.panels, rows[thread]);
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
  return shape.count * (packed_bytes(gate_up_shape(shape)) + packed_bytes(down_shape(shape)));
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
  weights->shape = {gate.dtype, static_cast<int>(sources.size()), gate.cols, gate.rows};
  Arena arena = allocate_for(*weights);
  std::vector<Packing> packings;
  for (const MlpSource& source : sources) {
    require_shape(source.gate, gate);
    require_shape(source.up, gate);
    require_shape(source.down, down_shape(weights->shape));
    const MlpWeights::One one{take_strips(arena, gate_up_shape(weights->shape)),
                              take_strips(arena, source.down.shape)};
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
  if (matrix.shape.dtype == DType::kF32) {
    visit_row<float>(matrix, order, row, [out](float value, int col) { out[col] = value; });
  } else if (matrix.shape.dtype == DType::kBf16) {
    visit_row<uint16_t>(matrix, order, row, [out](uint16_t bits, int col) { out[col] = from_bf16(bits); });
  } else {
    visit_row<uint16_t>(matrix, order, row, [out](uint16_t bits, int col) { out[col] = from_f16(bits); });
  }
}

}  // namespace baleen::cpu
