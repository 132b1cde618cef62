#include "backend/cuda/products/mlp.h"

#include <algorithm>
#include <utility>

#include "backend/cuda/products/grouping.h"
#include "backend/cuda/products/product.h"
#include "backend/cuda/rows/rows.h"

namespace baleen::cuda {

void mlp(Queue& queue, const MlpArgs& args) {
  const auto& weights = static_cast<const DeviceMlps&>(*args.weights);
  Arena arena(args.scratch.data());
  const Operand inner = carve_mlp(arena, weights.shape, args.out.rows, args.input.quantized()).inner;
  check_fit("mlp", arena, args.scratch);
  Product gate_up = make_product(weights.gate_up, args.input, inner.values);
  gate_up.settles = true;
  multiply_dense(queue, gate_up);
  if (inner.quantized()) quantize(queue, inner);
  multiply_dense(queue, make_product(weights.down, inner, args.out));
}

void experts(Queue& queue, const ExpertsArgs& args, bool after_mlp) {
  const auto& weights = static_cast<const DeviceMlps&>(*args.weights);
  const int slots = args.out.rows;
  Arena arena(args.scratch.data());
  const auto [order, sorted, inner] = carve_experts(arena, weights.shape, slots, args.input.quantized());
  check_fit("experts", arena, args.scratch);
  Grouping grouping = {.slots = slots, .experts = weights.shape.count, .out = order};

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
    gate_up.tiles = down.tiles = order.tiles;
    down.output_rows = order.picks;
  }
  down.tiles_settled = true;

  multiply(queue, gate_up);
  if (inner.quantized())
    quantize_first(queue, inner, args.list.present() ? order.used : nullptr, likely_slots(slots, expected));
  multiply(queue, down);
}

}  // namespace baleen::cuda
