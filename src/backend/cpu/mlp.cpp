// Gated MLPs. However many experts a step uses, all their gate and up products are one hand-off to the
// threads, and all their down products a second. Rows are gathered as tiles read them and scattered as tiles
// finish.

#include <algorithm>
#include <numeric>
#include <vector>

#include "backend/cpu/memory.h"
#include "backend/cpu/operations.h"
#include "backend/cpu/products.h"
#include "backend/cpu/weights.h"
#include "core/error.h"

namespace baleen::cpu {
namespace {

struct MlpScratch {
  TileWorkspace* workspaces;
  int32_t* input_rows;
  int32_t* out_rows;
  Operand int8_input;  // a row for each entry of `input_rows`
  Operand inner;

  MlpScratch(Arena& arena, int threads, const MlpShape& shape, int rows)
      : workspaces(arena.take<TileWorkspace>(threads)),
        input_rows(arena.take<int32_t>(rows)),
        out_rows(arena.take<int32_t>(rows)) {
    if (shape.dtype == DType::kInt8) {
      int8_input = take_int8_operand(arena, rows, shape.hidden);
      inner = take_int8_operand(arena, rows, shape.width);
    } else if (shape.dtype == DType::kFp8) {
      inner.codes = arena.take_matrix(DType::kFp8, rows, shape.width);
      inner.scales = arena.take_matrix(DType::kF32, rows, ceil_div(shape.width, kFp8Block));
    }
    inner.values = arena.take_matrix(DType::kBf16, rows, shape.width);
  }
};

// MLP i takes entries [starts[i], starts[i + 1]) of the scratch's lists of rows.
void run_mlps(const Context& context, const MlpWeights& weights, const Gating& gating,
              const std::vector<int>& starts, const Operand& input, const Matrix& out,
              const MlpScratch& scratch) {
  const bool int8 = weights.shape.dtype == DType::kInt8;
  const Operand inner = (int8 || input.quantized() ? scratch.inner : Operand{scratch.inner.values})
                            .slice_rows(0, starts.back());
  std::vector<Product> gate_ups;
  std::vector<Product> downs;
  for (size_t i = 0; i + 1 < starts.size(); ++i) {
    const int rows = starts[i + 1] - starts[i];
    if (rows == 0) continue;
    const Operand between = inner.slice_rows(starts[i], rows);
    gate_ups.push_back({.weight = weights.each[i].gate_up,
                        .input = int8 ? scratch.int8_input.slice_rows(starts[i], rows) : input,
                        .out = between.values,
                        .rows = rows,
                        .input_rows = int8 ? nullptr : scratch.input_rows + starts[i],
                        .gating = &gating,
                        .bias = weights.each[i].gate_up_bias});
    downs.push_back({.weight = weights.each[i].down,
                     .input = between,
                     .out = out,
                     .rows = rows,
                     .out_rows = scratch.out_rows + starts[i],
                     .bias = weights.each[i].down_bias});
  }
  if (int8)
    quantize_int8(context, input.values, scratch.input_rows, scratch.int8_input.slice_rows(0, starts.back()));
  run_products(context, gate_ups, scratch.workspaces);
  if (int8) {
    quantize_int8(context, inner.values, nullptr, inner);
  } else if (inner.quantized()) {
    quantize(context, inner);
  }
  run_products(context, downs, scratch.workspaces);
}

}  // namespace

size_t mlp_scratch_bytes(int threads, const MlpShape& shape, int rows) {
  return scratch_bytes_of<MlpScratch>(threads, shape, rows);
}

void mlp(const Context& context, const MlpArgs& args) {
  const int rows = args.out.rows;
  Arena arena(args.scratch);
  const MlpScratch scratch(arena, context.pool.threads(), args.weights->shape, rows);
  std::iota(scratch.input_rows, scratch.input_rows + rows, 0);
  std::iota(scratch.out_rows, scratch.out_rows + rows, 0);
  run_mlps(context, static_cast<const MlpWeights&>(*args.weights), args.gating, {0, rows}, args.input,
           args.out, scratch);
}

void experts(const Context& context, const ExpertsArgs& args) {
  const MlpShape& shape = args.weights->shape;
  const int picks = args.list.present() ? *args.list.count : args.out.rows;
  require(picks >= 0 && picks <= args.out.rows, "a list has {} picks, and there is room for {}", picks,
          args.out.rows);
  require(picks == 0 || args.input.values.present() || shape.dtype == DType::kFp8,
          "experts in {} cannot take FP8 codes alone", name_of(shape.dtype));
  Arena arena(args.scratch);
  const MlpScratch scratch(arena, context.pool.threads(), shape, picks);

  // A counting sort of the picks by expert.
  std::vector<int> starts(shape.count + 1);
  for (int i = 0; i < picks; ++i) {
    if (args.picks[i] == ExpertId::kNone) continue;
    const int expert = static_cast<int>(args.picks[i]);
    require(expert >= 0 && expert < shape.count, "row {} picks expert {}, and there are {}",
            i / args.picks_per_row, expert, shape.count);
    ++starts[expert + 1];
  }
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::vector<int> next = starts;
  for (int i = 0; i < picks; ++i) {
    if (args.picks[i] == ExpertId::kNone) continue;
    const int place = next[static_cast<size_t>(args.picks[i])]++;
    scratch.input_rows[place] = args.list.present() ? args.list.sources[i] : i / args.picks_per_row;
    scratch.out_rows[place] = i;
  }
  run_mlps(context, static_cast<const MlpWeights&>(*args.weights), args.gating, starts, args.input, args.out,
           scratch);
}

}  // namespace baleen::cpu
