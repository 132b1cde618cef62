#include "backend/cuda/products/mlp.h"

#include <algorithm>

#include "backend/cuda/products/codes.h"
#include "backend/cuda/products/grouping.h"
#include "backend/cuda/products/linear.h"
#include "backend/cuda/products/product.h"

namespace baleen::cuda {

void linear(Queue& queue, const LinearArgs& args) {
  const TiledWeights& weights = static_cast<const DeviceMatrix&>(*args.weight).weights;
  Arena arena(args.scratch.data());
  const Operand room = carve_linear(arena, weights.shape, args.out.rows);
  check_fit("linear", arena, args.scratch);
  multiply_dense(
      queue, make_product(weights, prepare_input(queue, weights.shape.dtype, args.input, room), args.out));
}

void mlp(Queue& queue, const MlpArgs& args) {
  const auto& weights = static_cast<const DeviceMlps&>(*args.weights);
  Arena arena(args.scratch.data());
  const auto [room, inner] = carve_mlp(arena, weights.shape, args.out.rows, args.input.quantized());
  check_fit("mlp", arena, args.scratch);

  Product gate_up = make_product(weights.gate_up, prepare_input(queue, weights.shape.dtype, args.input, room),
                                 inner.values);
  gate_up.gating = args.gating;
  gate_up.settles = true;
  multiply_dense(queue, gate_up);
  quantize_inner(queue, inner, nullptr, args.out.rows);
  multiply_dense(queue, make_product(weights.down, inner, args.out));
}

void experts(Queue& queue, const ExpertsArgs& args, bool after_mlp) {
  const auto& weights = static_cast<const DeviceMlps&>(*args.weights);
  const int slots = args.out.rows;
  Arena arena(args.scratch.data());
  const auto [order, sorted, inner] = carve_experts(arena, weights.shape, slots, args.input.quantized());
  check_fit("experts", arena, args.scratch);

  Product gate_up;
  Product down = make_product(weights.down, inner, args.out);
  const int expected = args.list.present() ? std::clamp(args.list.expected, 1, slots) : slots;
  if (slots == args.picks_per_row && !args.list.present()) {
    // The picks of a single row are distinct, and so already grouped.
    gate_up = make_product(weights.gate_up, prepare_input(queue, weights.shape.dtype, args.input, sorted),
                           inner.values);
    gate_up.tiling = down.tiling = {Kernel::kNarrow, 1, slots};
    gate_up.picks = down.picks = args.picks;
    gate_up.tiles_settled = after_mlp;
  } else {
    gate_up = make_product(weights.gate_up, sorted, inner.values);
    const Grouping grouping = {
        .picks = args.picks,
        .slots = slots,
        .picks_per_row = args.picks_per_row,
        .list = {args.list.sources, args.list.count, expected},
        .experts = weights.shape.count,
        .tiling = grouped_tiling(arithmetic_of(gate_up), weights.shape.count, slots, expected),
        .out = order};
    group_picks(queue, grouping);
    if (gathers(weights.shape, grouping.tiling, expected)) {
      gate_up.input = args.input.values;
      gate_up.input_rows = order.rows;
    } else {
      sort_rows(queue, grouping, args.input, sorted);
      gate_up.tiles_settled = true;
    }
    gate_up.tiling = down.tiling = grouping.tiling;
    gate_up.tiles = down.tiles = order.tiles;
    down.output_rows = order.picks;
  }
  gate_up.gating = args.gating;
  down.tiles_settled = true;

  multiply(queue, gate_up);
  quantize_inner(queue, inner, args.list.present() ? order.used : nullptr, likely_slots(slots, expected));
  multiply(queue, down);
}

}  // namespace baleen::cuda
