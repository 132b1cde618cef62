// Operations that treat each row by itself and multiply by no matrix.

#include <algorithm>
#include <cmath>
#include <cstring>

#include "backend/cpu/operations.h"
#include "backend/cpu/weights.h"
#include "backend/host/rows.h"
#include "core/error.h"

namespace baleen::cpu {
namespace {

// Not vectorised: FP8 activations gain nothing on a CPU, and exist here to check other back ends against.
void quantize_row(const Operand& operand, int row) {
  const uint16_t* values = operand.values.row<uint16_t>(row);
  uint8_t* codes = operand.codes.row<uint8_t>(row);
  for (int first = 0; first < operand.values.cols; first += kFp8Block) {
    const int end = std::min(first + kFp8Block, operand.values.cols);
    float range = kSmallestFp8Range;
    for (int c = first; c < end; ++c) range = std::max(range, std::abs(from_bf16(values[c])));
    const float scale = range / kFp8Max;
    operand.scales.row<float>(row)[first / kFp8Block] = scale;
    for (int c = first; c < end; ++c) codes[c] = to_fp8(from_bf16(values[c]) / scale);
  }
}

}  // namespace

void embed(const Context& context, const EmbedArgs& args) {
  const StripMatrix& table = static_cast<const MatrixWeights&>(*args.table).matrix;
  require(!table.shape.scaled(), "an embedding table cannot be {}", name_of(table.shape.dtype));
  context.pool.for_each_row(args.out.rows, args.out.cols * context.kernels.panels.rows, [&](int r) {
    const TokenId token = resolved_token(args.tokens[r], args.latest_tokens);
    require(token >= 0, "row {} has token {}", r, token);
    float* out = args.out.row<float>(r);
    if (token < args.first_token || token - args.first_token >= table.shape.rows) {
      std::fill_n(out, args.out.cols, 0.0F);
      return;
    }
    unpack_row(table, context.kernels.panels, token - args.first_token, out);
    for (int c = 0; c < args.out.cols; ++c) out[c] *= args.scale;
  });
}

void norm(const Context& context, const NormArgs& args) {
  const int cols = args.input.cols;
  context.pool.for_each_row(args.input.rows, cols, [&](int r) {
    uint16_t* out = args.out.values.row<uint16_t>(r);
    if (args.input.dtype == DType::kF32) {
      float* input = args.input.row<float>(r);
      if (args.addend.present())
        context.kernels.add(args.addend.row<uint16_t>(r), cols, args.addend_scale, input);
      context.kernels.norm_f32(input, cols, args.weight, args.eps, out);
    } else {
      context.kernels.norm_bf16(args.input.row<uint16_t>(r), cols, args.weight, args.eps, out);
    }
    if (args.out.quantized()) quantize_row(args.out, r);
  });
}

void quantize(const Context& context, const Operand& operand) {
  context.pool.for_each_row(operand.values.rows, operand.values.cols,
                            [&](int r) { quantize_row(operand, r); });
}

void add_bias(const Context& context, const BiasArgs& args) {
  context.pool.for_each_row(args.rows.rows, args.rows.cols, [&](int r) { host::add_bias(args, r); });
}

void mix(const Context& context, const MixArgs& args) {
  context.pool.for_each_row(args.out.rows, args.streams.cols * args.count,
                            [&](int r) { host::mix(args, r); });
}

void gather(const Context& context, const GatherArgs& args) {
  context.pool.for_each_row(args.out.rows, args.out.cols, [&](int r) {
    if (args.indices[r] >= 0)
      std::memcpy(args.out.row(r), args.input.row(args.indices[r]), args.out.cols * size_of(args.out.dtype));
  });
}

void combine(const Context& context, const CombineArgs& args) {
  require(args.picks_per_row <= kMaxPicks, "cannot combine {} picks; the limit is {}", args.picks_per_row,
          kMaxPicks);
  context.pool.for_each_row(args.out.rows, args.out.cols * args.picks_per_row, [&](int r) {
    CombineTerm terms[kMaxPicks];
    int count = 0;
    int group = -1;
    for (int i = r * args.picks_per_row; i < (r + 1) * args.picks_per_row; ++i) {
      if (args.picks[i] == ExpertId::kNone) continue;
      const int next_group = static_cast<int>(args.picks[i]) / args.sum_group_size;
      if (next_group == group) terms[count - 1].ends_group = false;
      terms[count++] = {args.expert_outputs.row<uint16_t>(i), args.weights[i], true};
      group = next_group;
    }
    context.kernels.combine({terms, terms + count},
                            args.shared.present() ? args.shared.row<uint16_t>(r) : nullptr, args.out.cols,
                            args.out.row<uint16_t>(r));
  });
}

}  // namespace baleen::cpu
