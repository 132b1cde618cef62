#include "backend/cuda/products/mlp.h"

#include <algorithm>
#include <utility>

#include "backend/cuda/products/grouping.h"
#include "backend/cuda/products/product.h"
#include "backend/cuda/rows/rows.h"
#include "core/error.h"

namespace baleen::cuda {
namespace {

// Hands out consecutive parts of a scratch. Without one it only adds up their sizes.
class Carver {
 public:
  explicit Carver(Scratch scratch = {}) : scratch_(scratch) {}

  template <class T>
  T* array(size_t count) {
    const size_t offset = used_;
    used_ += round_up(count * sizeof(T), 1024);
    return used_ <= scratch_.size() ? reinterpret_cast<T*>(scratch_.data() + offset) : nullptr;
  }
  Matrix matrix(DType dtype, int rows, int cols) {
    return {array<std::byte>(size_of(dtype) * rows * cols), dtype, rows, cols, cols};
  }
  Operand operand(int rows, int cols, bool values, bool codes) {
    return {.values = values ? matrix(DType::kBf16, rows, cols) : Matrix{},
            .codes = codes ? matrix(DType::kFp8, rows, cols) : Matrix{},
            .scales = codes ? matrix(DType::kF32, rows, ceil_div(cols, kFp8Block)) : Matrix{}};
  }

  size_t used() const { return used_; }
  void check_fit(const char* operation) const {
    require(used_ <= scratch_.size(), "{} needs {} bytes of scratch but got {}", operation, used_,
            scratch_.size());
  }

 private:
  Scratch scratch_;
  size_t used_ = 0;
};

bool uses_codes(const MlpShape& shape, const Operand& input) {
  return shape.dtype == DType::kFp8 && input.quantized();
}

struct ExpertsScratch {
  Grouping grouping;
  Operand sorted;  // the input by slot, as the copy engine cannot gather
  Operand inner;
};

ExpertsScratch carve_experts(Carver& carver, const MlpShape& shape, int slots, bool codes) {
  return {.grouping = {.slots = slots,
                       .experts = shape.count,
                       .tiles = carver.array<RowTile>(slots),  // an upper bound that grows with the rows
                       .used = carver.array<int32_t>(1),
                       .slot_rows = carver.array<int32_t>(slots),
                       .slot_picks = carver.array<int32_t>(slots)},
          .sorted = carver.operand(slots, shape.hidden, !codes, codes),
          .inner = carver.operand(slots, shape.width, true, codes)};
}

}  // namespace

size_t mlp_scratch_bytes(const MlpShape& shape, int rows) {
  Carver carver;
  carver.operand(rows, shape.width, true, shape.dtype == DType::kFp8);
  return carver.used();
}

size_t experts_scratch_bytes(const MlpShape& shape, int rows, int picks_per_row) {
  Carver plain;
  Carver quantized;
  carve_experts(plain, shape, rows * picks_per_row, false);
  carve_experts(quantized, shape, rows * picks_per_row, shape.dtype == DType::kFp8);
  return std::max(plain.used(), quantized.used());
}

void mlp(Queue& queue, const MlpArgs& args) {
  const auto& weights = static_cast<const DeviceMlps&>(*args.weights);
  Carver carver(args.scratch);
  const Operand inner =
      carver.operand(args.out.rows, weights.shape.width, true, uses_codes(weights.shape, args.input));
  carver.check_fit("mlp");
  Product gate_up = make_product(weights.gate_up, args.input, inner.values);
  gate_up.settles = true;
  multiply_dense(queue, gate_up);
  if (inner.quantized()) quantize(queue, inner);
  multiply_dense(queue, make_product(weights.down, inner, args.out));
}

void experts(Queue& queue, const ExpertsArgs& args, bool after_mlp) {
  const auto& weights = static_cast<const DeviceMlps&>(*args.weights);
  const int slots = args.out.rows;
  Carver carver(args.scratch);
  auto [grouping, sorted, inner] =
      carve_experts(carver, weights.shape, slots, uses_codes(weights.shape, args.input));
  carver.check_fit("experts");

  Product gate_up = make_product(weights.gate_up, args.input, inner.values);
  Product down = make_product(weights.down, inner, args.out);
  const int expected = args.list.present() ? std::clamp(args.list.expected, 1, slots) : slots;
  if (slots == args.picks_per_row && !args.list.present()) {
    // The picks of a single row are distinct, and so already grouped.
    gate_up.tiling = down.tiling = {Kernel::kNarrow, 1, slots};
    gate_up.picks = down.picks = args.picks;
    gate_up.tiles_settled = after_mlp;
  } else {
    grouping.picks = args.picks;
    grouping.picks_per_row = args.picks_per_row;
    grouping.list = {args.list.sources, args.list.count, expected};
    grouping.tiling = grouped_tiling(arithmetic_of(gate_up), weights.shape.count, slots, expected);
    group_picks(queue, grouping);
    const Product unsorted = std::exchange(gate_up, make_product(weights.gate_up, sorted, inner.values));
    sort_rows(queue, grouping, unsorted, gate_up);
    gate_up.tiles_settled = true;
    gate_up.tiling = down.tiling = grouping.tiling;
    gate_up.tiles = down.tiles = grouping.tiles;
    down.output_rows = grouping.slot_picks;
  }
  down.tiles_settled = true;

  multiply(queue, gate_up);
  if (inner.quantized())
    quantize_first(queue, inner, args.list.present() ? grouping.used : nullptr,
                   likely_slots(slots, expected));
  multiply(queue, down);
}

}  // namespace baleen::cuda
