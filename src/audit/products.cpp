// Cases of the products, in every format and at sizes that reach every tile.

#include <fmt/format.h>

#include "audit/cases.h"

namespace baleen::audit {
namespace {

struct Format {
  DType dtype;
  bool codes = false;  // of FP8, with the rows

  std::string name() const { return fmt::format("{}{}", name_of(dtype), codes ? " with FP8 rows" : ""); }
  Distance mlp_limit() const { return codes || dtype == DType::kInt8 ? kRequantized : kManyRoundings; }
};

constexpr Format kFormats[] = {{DType::kBf16}, {DType::kFp8, true}, {DType::kFp8}, {DType::kInt8},
                               {DType::kInt4}, {DType::kMxfp4},     {DType::kF16}, {DType::kF32}};

Operand random_input(Desk& desk, const Format& format, int rows, int cols) {
  if (!format.codes) return {desk.random(rows, cols)};
  Operand input = desk.blank_operand(rows, cols);
  input.values = desk.random(rows, cols);
  desk.stream().quantize(input);
  return input;
}

// The first rows of one input, in a call for each count. `kept` rows of each result count, or all.
void linear(Desk& desk, const Format& format, WeightShape shape, const std::vector<int>& counts,
            int kept = 0) {
  constexpr int kMostRows = 600;
  const auto weight = desk.backend().pack_matrix(desk.weight(shape));
  const Operand input = random_input(desk, format, kept > 0 ? kMostRows : counts.back(), shape.cols);
  for (const int rows : counts) {
    const Matrix out =
        desk.blank(rows, shape.rows, kept > 0 || rows == counts.front() ? DType::kF32 : DType::kBf16);
    desk.stream().linear({input.slice_rows(0, rows), weight.get(), out,
                          desk.bytes(desk.backend().linear_scratch_bytes(shape, rows))});
    desk.keep(out.slice_rows(0, kept > 0 ? kept : rows), kept > 0 ? kExact : kOneRounding);
  }
}

std::unique_ptr<PackedMlps> random_mlps(Desk& desk, const MlpShape& shape) {
  std::vector<MlpSource> sources(shape.count);
  for (MlpSource& source : sources) {
    source.gate = desk.weight({shape.dtype, shape.width, shape.hidden});
    source.up = desk.weight(source.gate.shape);
    source.down = desk.weight({shape.dtype, shape.hidden, shape.width});
    if (shape.dtype != DType::kMxfp4) continue;
    source.gate_bias = desk.numbers(shape.width, -1, 1);
    source.up_bias = desk.numbers(shape.width, -1, 1);
    source.down_bias = desk.numbers(shape.hidden, -1, 1);
  }
  return desk.backend().pack_mlps(sources);
}

void mlp(Desk& desk, const Format& format, const MlpShape& shape, int rows) {
  const auto weights = random_mlps(desk, shape);
  const Operand input = random_input(desk, format, rows, shape.hidden);
  for (const auto kind : {Gating::Kind::kSilu, Gating::Kind::kGptOss, Gating::Kind::kSitu}) {
    const Matrix out = desk.blank(rows, shape.hidden);
    desk.stream().mlp({input,
                       weights.get(),
                       out,
                       desk.bytes(desk.backend().mlp_scratch_bytes(weights->shape, rows)),
                       {kind, 1.5F, 2.0F}});
    desk.keep(out, format.mlp_limit());
  }
}

// A row picks one expert of each half.
void experts(Desk& desk, const Format& format, const MlpShape& shape, const std::vector<int>& counts) {
  const auto weights = random_mlps(desk, shape);
  for (const int rows : counts) {
    std::vector<ExpertId> picks;
    for (int i = 0; i < 2 * rows; ++i)
      picks.push_back(ExpertId{i % 2 * (shape.count / 2) + desk.below(shape.count / 2)});
    const ExpertsArgs args = {random_input(desk, format, rows, shape.hidden),
                              weights.get(),
                              desk.array(picks),
                              2,
                              desk.blank(2 * rows, shape.hidden),
                              desk.bytes(desk.backend().experts_scratch_bytes(weights->shape, rows, 2))};
    desk.stream().experts(args);
    desk.keep(args.out, format.mlp_limit());
  }
}

}  // namespace

void add_product_cases(Cases& cases, bool large) {
  for (const Format& format : kFormats) {
    const DType dtype = format.dtype;
    const auto add = [&](const char* operation, const std::string& sizes, auto... runs) {
      cases.push_back({operation, fmt::format("{}, {}", format.name(), sizes), runs...});
    };
    const auto add_linear = [&](WeightShape shape, const std::vector<int>& counts) {
      add("linear", fmt::format("[{}, {}], up to {} rows", shape.rows, shape.cols, counts.back()),
          [=](Desk& desk) { linear(desk, format, shape, counts); });
    };
    add_linear(large ? WeightShape{dtype, 2112, 7168} : WeightShape{dtype, 83, 2208}, {1, large ? 70 : 19});
    add_linear({dtype, 20480, large ? 416 : 96}, large ? std::vector{16, 33, 300} : std::vector{5});
    if (large) {
      const WeightShape shape = {dtype, 20480, 288};
      add(
          "linear", "the same bits in any batch",
          [=](Desk& desk) { linear(desk, format, shape, {9, 40, 600}, 1); },
          [=](Desk& desk) { linear(desk, format, shape, {1, 1, 1}, 1); });
    }

    const MlpShape one = large ? MlpShape{dtype, 1, 2048, 1408} : MlpShape{dtype, 1, 288, 160};
    add("mlp", fmt::format("{} by {}", one.hidden, one.width),
        [=](Desk& desk) { mlp(desk, format, one, large ? 70 : 5); });
    const MlpShape many = large ? MlpShape{dtype, 16, 1024, 352} : MlpShape{dtype, 4, 416, 160};
    const std::vector<int> counts = large ? std::vector{1, 32, 250, 1200} : std::vector{1, 7, 50, 230};
    add("experts",
        fmt::format("{} of {} by {}, up to {} rows", many.count, many.hidden, many.width, counts.back()),
        [=](Desk& desk) { experts(desk, format, many, counts); });
  }
}

}  // namespace baleen::audit
