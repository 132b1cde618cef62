#include "backend/cuda/arguments.h"

#include <cstdint>
#include <string_view>

#include "core/error.h"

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

void check_picks(int picks_per_row) {
  require(picks_per_row >= 1 && picks_per_row <= kMaxPicks, "a row can pick 1 to {} experts, not {}",
          kMaxPicks, picks_per_row);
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

}  // namespace

void check_arguments(const EmbedArgs& args) {
  require(!args.table->shape.scaled(), "an embedding table cannot be FP8");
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
  check_picks(args.picks_per_row);
  const int rows = args.input.values.rows;
  check_operand("the experts' input", args.input, rows, args.weights->shape.hidden);
  check_view("the experts' output", args.out, kActivation, rows * args.picks_per_row,
             args.weights->shape.hidden);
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

void check_arguments(const SampleArgs& args) {
  check_view("the logits", args.logits, DType::kF32, args.logits.rows, args.logits.cols);
  require(args.logits.cols > kMaxTopLogprobs, "a vocabulary should have more than {} tokens but has {}",
          kMaxTopLogprobs, args.logits.cols);
}

}  // namespace baleen::cuda
