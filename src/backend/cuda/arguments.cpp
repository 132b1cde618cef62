#include "backend/cuda/arguments.h"

#include <cstdint>
#include <string_view>

#include "core/error.h"
#include "ops/exchange.h"

namespace baleen::cuda {
namespace {

constexpr DType kActivation = DType::kBf16;

void check_view(std::string_view what, const Matrix& view, DType dtype, int rows, int cols,
                size_t alignment = 16) {
  require(view.present() && view.dtype == dtype && view.rows == rows && view.cols == cols,
          "{} should be {} [{}, {}] but is {} [{}, {}]", what, name_of(dtype), rows, cols,
          view.present() ? name_of(view.dtype) : "absent", view.rows, view.cols);
  const size_t stride_bytes = view.stride * size_of(dtype);
  require((reinterpret_cast<uintptr_t>(view.data) | stride_bytes) % alignment == 0,
          "the rows of {} should start on {}-byte boundaries, but start at {} and lie {} bytes apart", what,
          alignment, view.data, stride_bytes);
}

void check_width(std::string_view what, int cols) {
  require(cols > 0 && cols % 8 == 0, "the width of {} should be a multiple of 8 but is {}", what, cols);
}

void check_operand(std::string_view what, const Operand& operand, int rows, int cols) {
  check_width(what, cols);
  check_view(what, operand.values, kActivation, rows, cols);
  if (!operand.quantized()) return;
  check_view(what, operand.codes, DType::kFp8, rows, cols);
  check_view(what, operand.scales, DType::kF32, rows, ceil_div(cols, kFp8Block), sizeof(float));
}

// Rows that travel between ranks have codes or values, and need not have both.
void check_travelling(std::string_view what, const Operand& operand, int rows, int cols) {
  if (!operand.quantized()) return check_view(what, operand.values, kActivation, rows, cols);
  require(cols % 16 == 0, "the width of {} should be a multiple of 16 in FP8 but is {}", what, cols);
  check_view(what, operand.codes, DType::kFp8, rows, cols);
  check_view(what, operand.scales, DType::kF32, rows, ceil_div(cols, kFp8Block), sizeof(float));
}

int rows_of(const Operand& operand) { return operand.quantized() ? operand.codes.rows : operand.values.rows; }

void check_picks(int picks_per_row) {
  require(picks_per_row >= 1 && picks_per_row <= kMaxPicks, "a row can pick 1 to {} experts, not {}",
          kMaxPicks, picks_per_row);
}

void check_gating(const Gating& gating) {
  require(gating.kind == Gating::Kind::kSilu || (gating.gate_limit > 0 && gating.up_limit > 0),
          "a gating's limits should be positive but are {} and {}", gating.gate_limit, gating.up_limit);
}

void check_step(const RowLayout& layout, const PagedCache& cache, int rows) {
  require(cache.page_size > 0, "a page should hold at least one token but holds {}", cache.page_size);
  int covered = layout.generated_rows;
  for (const PromptSegment& segment : layout.host_segments) {
    require(segment.first_row == covered, "a prompt segment should start at row {} but starts at {}", covered,
            segment.first_row);
    covered += segment.rows;
  }
  require(covered == rows, "attention has {} rows but its layout covers {}", rows, covered);
}

DType f32_or_activation(const Matrix& view) { return view.dtype == DType::kF32 ? DType::kF32 : kActivation; }

void check_port(const ExpertPort& port, int rows) {
  require(port.dtype == kActivation, "rows between ranks should be {} but are {}", name_of(kActivation),
          name_of(port.dtype));
  check_width("a row between ranks", port.hidden);
  check_picks(port.picks);
  require(rows <= port.rows, "an exchange of {} rows does not fit boxes of {}", rows, port.rows);
}

void check_boxes(int count) {
  require(count <= Layout::kMaxRanks, "a turn can have up to {} boxes, not {}", Layout::kMaxRanks, count);
}

// A round's last visit may run past its end, which only the caller can know.
void check_round(std::string_view what, const Round& round, int rows) {
  require(rows >= round.picks, "{} should have a row for each of {} picks but has {}", what, round.picks,
          rows);
}

void check_shared_rows(std::string_view what, const Matrix& rows) {
  if (rows.rows > 0) check_view(what, rows, f32_or_activation(rows), rows.rows, rows.cols);
}

void check_exchange(const SignalArgs& args) { check_boxes(args.box_count); }
void check_exchange(const AwaitArgs& args) { check_boxes(args.box_count); }
void check_exchange(const SurveyArgs& args) { check_port(args.port, args.most_rows); }
void check_exchange(const RelayArgs& args) { check_port(args.port, args.most_rows); }

void check_exchange(const DispatchArgs& args) {
  const int rows = args.routing.rows;
  check_port(args.port, rows);
  if (rows > 0) check_travelling("dispatch's input", args.input, rows, args.port.hidden);
}

void check_exchange(const CollectArgs& args) {
  check_port(args.port, 0);
  check_round("collect's output", args.round, rows_of(args.out));
  if (args.round.picks > 0)
    check_travelling("collect's output", args.out, rows_of(args.out), args.port.hidden);
}

void check_exchange(const ReplyArgs& args) {
  check_port(args.port, 0);
  check_round("reply's input", args.round, args.outputs.rows);
  if (args.round.picks > 0)
    check_view("reply's input", args.outputs, kActivation, args.outputs.rows, args.port.hidden);
}

void check_exchange(const SettleArgs& args) {
  const int rows = args.routing.rows;
  check_port(args.port, rows);
  if (rows == 0) return;
  check_view("settle's output", args.out, kActivation, rows, args.port.hidden);
  if (args.shared.present())
    check_view("the shared expert's output", args.shared, kActivation, rows, args.port.hidden);
}

void check_exchange(const ShareArgs& args) {
  check_shared_rows("share's input", args.rows);
  require(args.rows.cols <= args.record_cols, "a row of {} does not fit a record of {}", args.rows.cols,
          args.record_cols);
}

void check_exchange(const MergeArgs& args) {
  using enum MergeArgs::Kind;
  check_boxes(args.members);
  check_shared_rows("merge's output", args.out);
  if (args.kind == kColumns) check_width("a member's columns", args.part);
  require(args.kind == kSum ? args.first_row + args.out.rows <= args.rows : args.out.rows == args.rows,
          "cannot merge {} rows, from row {} on, out of {}", args.out.rows, args.first_row, args.rows);
  const int parted = args.kind == kSum ? 0 : args.kind == kRows ? args.rows : args.out.cols;
  require(parted <= args.members * args.part, "{} parts of {} do not cover {}", args.members, args.part,
          parted);
}

}  // namespace

void check_arguments(const EmbedArgs& args) {
  require(!args.table->shape.scaled(), "an embedding table cannot be {}", name_of(args.table->shape.dtype));
  check_view("embed's output", args.out, DType::kF32, args.out.rows, args.table->shape.cols);
}

void check_arguments(const NormArgs& args) {
  const Matrix& input = args.input;
  check_view("norm's input", input, args.addend.present() ? DType::kF32 : f32_or_activation(input),
             input.rows, input.cols);
  if (args.addend.present()) check_view("norm's addend", args.addend, kActivation, input.rows, input.cols);
  check_operand("norm's output", args.out, input.rows, input.cols);
}

void check_arguments(const Operand& to_quantize) {
  require(to_quantize.quantized(), "quantize's operand has no room for codes");
  check_operand("quantize's operand", to_quantize, to_quantize.values.rows, to_quantize.values.cols);
}

void check_arguments(const LinearArgs& args) {
  check_operand("linear's input", args.input, args.out.rows, args.weight->shape.cols);
  check_view("linear's output", args.out, f32_or_activation(args.out), args.out.rows,
             args.weight->shape.rows);
}

void check_arguments(const GatherArgs& args) {
  check_view("gather's output", args.out, args.input.dtype, args.out.rows, args.input.cols, 1);
}

void check_arguments(const MlpArgs& args) {
  check_gating(args.gating);
  check_operand("mlp's input", args.input, args.out.rows, args.weights->shape.hidden);
  check_view("mlp's output", args.out, kActivation, args.out.rows, args.weights->shape.hidden);
}

void check_arguments(const RouteArgs& args) {
  const RoutingRule& rule = args.rule;
  check_picks(rule.picks);
  require(rule.picks <= rule.experts && rule.experts <= kMaxExperts && rule.groups >= 1 &&
              rule.groups <= kMaxExpertGroups && rule.experts % rule.groups == 0,
          "cannot pick {} of {} experts in {} groups; the limits are {} experts and {} equal groups",
          rule.picks, rule.experts, rule.groups, kMaxExperts, kMaxExpertGroups);
  check_view("route's logits", args.logits, DType::kF32, args.logits.rows, rule.experts, sizeof(float));
}

void check_arguments(const ExpertsArgs& args) {
  check_gating(args.gating);
  check_picks(args.picks_per_row);
  const MlpShape& shape = args.weights->shape;
  if (!args.list.present()) {
    const int rows = args.input.values.rows;
    check_operand("the experts' input", args.input, rows, shape.hidden);
    return check_view("the experts' output", args.out, kActivation, rows * args.picks_per_row, shape.hidden);
  }
  require(args.picks_per_row == 1 && args.list.count != nullptr,
          "a list of picks should have a count, and one pick a row, not {}", args.picks_per_row);
  const Operand used = shape.dtype == DType::kFp8 ? args.input : Operand{args.input.values};
  check_travelling("the experts' input", used, rows_of(used), shape.hidden);
  check_view("the experts' output", args.out, kActivation, args.out.rows, shape.hidden);
}

void check_arguments(const CombineArgs& args) {
  const Matrix& out = args.out;
  check_picks(args.picks_per_row);
  check_width("combine's output", out.cols);
  check_view("combine's output", out, kActivation, out.rows, out.cols);
  check_view("combine's input", args.expert_outputs, kActivation, out.rows * args.picks_per_row, out.cols);
  if (args.shared.present())
    check_view("the shared expert's output", args.shared, kActivation, out.rows, out.cols);
}

void check_arguments(const LatentAttentionArgs& args) {
  const int rows = args.out.rows;
  const int heads = args.weights->shape.heads;
  check_view("attention's queries", args.queries, kActivation, rows,
             heads * (LatentShape::kUnrotated + LatentShape::kRotary));
  check_view("attention's latents", args.latents, kActivation, rows, LatentShape::cache_width());
  check_view("attention's output", args.out, kActivation, rows, heads * LatentShape::kValue);
  check_step(args.layout, args.cache, rows);
}

void check_arguments(const GroupedAttentionArgs& args) {
  const int rows = args.out.rows;
  const auto [heads, kv_heads, size] = args.shape;
  check_view("attention's queries", args.queries, kActivation, rows, heads * size);
  check_view("attention's keys", args.keys, kActivation, rows, kv_heads * size);
  check_view("attention's values", args.values, kActivation, rows, kv_heads * size);
  check_view("attention's output", args.out, kActivation, rows, heads * size);
  check_step(args.layout, args.cache, rows);
}

void check_arguments(const BiasArgs& args) {
  const Matrix& rows = args.rows;
  if (rows.dtype != DType::kF32) check_width("a biased row", rows.cols);
  check_view("a biased row", rows, f32_or_activation(rows), rows.rows, rows.cols, sizeof(float));
}

void check_arguments(const MixArgs& args) {
  const int rows = args.out.rows;
  const int hidden = args.out.cols;
  check_width("mix's output", hidden);
  check_view("mix's output", args.out, DType::kF32, rows, hidden);
  check_view("the streams", args.streams, DType::kF32, rows, MixArgs::kStreams * hidden);
  if (args.addend.present()) {
    check_view("mix's addend", args.addend, DType::kF32, rows, hidden);
  } else {
    check_view("mix's branch", args.branch, kActivation, rows, hidden);
  }
  require(args.scratch.size() >= MixArgs::scratch_bytes(hidden, rows),
          "mix needs {} bytes of scratch, and has {}", MixArgs::scratch_bytes(hidden, rows),
          args.scratch.size());
}

void check_arguments(const HeadsArgs& args) {
  const bool plain =
      args.rotation == HeadsArgs::Rotation::kLastAdjacent &&
      (args.rounding == HeadsArgs::Rounding::kNone || args.rounding == HeadsArgs::Rounding::kUnrotatedFp8);
  require(args.size == IndexerShape::kHeadSize || (args.size == CompressedShape::kHeadSize && plain),
          "heads of {} channels cannot be prepared in this way", args.size);
  const Matrix& rows = args.rows;
  if (args.cache.data == nullptr)
    return check_view("the heads", rows, kActivation, rows.rows, round_up(rows.cols, args.size));
  check_view("the head to store", rows, f32_or_activation(rows), rows.rows, args.size);
  check_step(args.layout, args.cache, rows.rows);
}

void check_arguments(const PoolArgs& args) {
  const Matrix& out = args.out;
  const int channels = args.channels() == out.cols ? out.cols : 2 * out.cols;
  check_view("pool's output", out, DType::kF32, out.rows, out.cols, sizeof(float));
  check_view("pool's input", args.projected, DType::kF32, out.rows, 2 * channels, sizeof(float));
  check_step(args.layout, args.state, out.rows);
}

void check_arguments(const SelectArgs& args) {
  const int rows = args.queries.rows;
  const int heads = args.shape.heads;
  require(heads >= 1 && heads <= IndexerShape::kMaxHeads, "an indexer has 1 to {} heads, not {}",
          IndexerShape::kMaxHeads, heads);
  check_view("the indexer's queries", args.queries, kActivation, rows, heads * IndexerShape::kHeadSize);
  check_view("the indexer's weights", args.weights, DType::kF32, rows, heads, sizeof(float));
  check_step(args.layout, args.cache, rows);
}

void check_arguments(const CompressedAttentionArgs& args) {
  const int rows = args.out.rows;
  const int cols = args.shape.heads * CompressedShape::kHeadSize;
  check_view("attention's queries", args.queries, kActivation, rows, cols);
  check_view("attention's output", args.out, kActivation, rows, cols);
  check_step(args.recent.layout, args.recent.cache, rows);
  if (args.pooled.cache.data != nullptr) check_step(args.pooled.layout, args.pooled.cache, rows);
}

void check_arguments(const SampleArgs& args) {
  check_view("the logits", args.logits, DType::kF32, args.logits.rows, args.logits.cols);
  require(args.logits.cols > kMaxTopLogprobs, "a vocabulary should have more than {} tokens but has {}",
          kMaxTopLogprobs, args.logits.cols);
}

void check_arguments(const ExchangeOp& op) {
  std::visit([](const auto& args) { check_exchange(args); }, op.args);
}

}  // namespace baleen::cuda
