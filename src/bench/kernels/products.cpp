#include "bench/kernels/trials.h"
#include "bench/random_weight.h"
#include "core/error.h"

namespace baleen::kernels {
namespace {

constexpr int kCheckedColumns = 64;
constexpr double kFp8Tolerance = 0.05;  // the formula leaves out that the gating's result is quantized

void compare(Mismatch& mismatch, std::span<const float> out, const RandomWeight& weight,
             std::span<const float> input) {
  for (const int column : samples_of(weight.shape().rows, kCheckedColumns))
    mismatch.add(out[column], weight.dot(column, input));
}

double linear_error(Arrays& arrays, const Operand& input, const RandomWeight& weight, const Matrix& out) {
  Mismatch mismatch;
  for (const int row : samples_of(out.rows, 4))
    compare(mismatch, arrays.read_row(out, row), weight, arrays.read_row(input, row));
  return mismatch.relative();
}

void compare(Mismatch& mismatch, std::span<const float> out, const RandomMlps& mlps, int index,
             std::span<const float> input) {
  const RandomWeight gates = mlps.gate(index);
  const RandomWeight ups = mlps.up(index);
  std::vector<float> inner(mlps.shape.width);
  for (int i = 0; i < mlps.shape.width; ++i) {
    const double gate = gates.dot(i, input);
    inner[i] = static_cast<float>(gate / (1 + std::exp(-gate)) * ups.dot(i, input));
  }
  compare(mismatch, out, mlps.down(index), inner);
}

double bytes_of(const Matrix& matrix) {
  return static_cast<double>(size_of(matrix.dtype)) * matrix.rows * matrix.cols;
}
double bytes_of(const Operand& operand) {
  return bytes_of(operand.quantized() ? operand.codes : operand.values);
}

std::optional<double> time_library(Trials& trials, const RandomWeight& weight,
                                   std::span<const CublasLt::Weight> copies, int rows) {
  Arrays arrays = trials.arrays();
  const bool fp8 = weight.shape().dtype == DType::kFp8;
  const Operand input = arrays.operand(fp8 ? round_up(rows, 4) : rows, weight.shape().cols, fp8);
  const Matrix out = arrays.matrix(DType::kBf16, input.values.rows, weight.shape().rows);
  const auto multiply = trials.library->prepare(arrays, input, copies.front(), out);
  if (!multiply) return std::nullopt;
  multiply(copies.front());  // so that it loads its kernel outside a graph
  const double seconds = trials.time(trials.library->stream(), static_cast<int>(copies.size()),
                                     [&](int copy) { multiply(copies[copy]); });
  const double error = linear_error(arrays, input, weight, out);
  require(error <= KernelCase{}.tolerance,
          "cuBLASLt's product has an error of {:.2g}; --no-cublaslt leaves it out", error);
  return seconds;
}

void time_linear(Trials& trials, const WeightShape& shape, DType results) {
  const RandomWeight weight(shape);
  std::vector<std::unique_ptr<PackedMatrix>> copies(Trials::copies_of(static_cast<double>(shape.bytes())));
  for (std::unique_ptr<PackedMatrix>& copy : copies) copy = trials.backend.pack_matrix(weight.source());
  Arrays plain = trials.arrays();
  std::vector<CublasLt::Weight> plain_copies;
  if (trials.library != nullptr) plain_copies.push_back(CublasLt::copy(plain, weight.source()));
  while (!plain_copies.empty() && plain_copies.size() < copies.size())
    plain_copies.push_back(CublasLt::copy(plain, trials.stream(), plain_copies.front()));

  for (const int rows : trials.loads({1, 16, 64, 128, 512, 4096}, 128)) {
    Arrays arrays = trials.arrays();
    const Operand input = arrays.operand(rows, shape.cols, trials.quantizes(shape.dtype));
    const Matrix out = arrays.matrix(results, rows, shape.rows);
    const Scratch scratch = arrays.scratch(trials.backend.linear_scratch_bytes(shape, rows));
    KernelCase& result = trials.measure(
        {.shape = fmt::format("{} {} x {}", name_of(shape.dtype), shape.rows, shape.cols),
         .rows = rows,
         .bytes = static_cast<double>(shape.bytes()) + bytes_of(input) + bytes_of(out),
         .flops = 2.0 * rows * shape.rows * shape.cols,
         .fp8 = input.quantized()},
        static_cast<int>(copies.size()),
        [&](int copy) { trials.stream().linear({input, copies[copy].get(), out, scratch}); },
        [&] { return linear_error(arrays, input, weight, out); });
    if (trials.library != nullptr) result.library_seconds = time_library(trials, weight, plain_copies, rows);
  }
}

// Some copies of one set of MLPs.
struct MlpRig {
  MlpRig(Trials& trials, const MlpShape& shape)
      : mlps(shape), copies(Trials::copies_of(static_cast<double>(shape.count * shape.bytes_each()))) {
    for (std::unique_ptr<PackedMlps>& copy : copies) copy = trials.backend.pack_mlps(mlps.sources());
  }

  KernelCase describe(int rows, const Operand& input, const Matrix& out) const {
    const MlpShape& shape = mlps.shape;
    return {.shape =
                fmt::format("{} {} of {} x {}", name_of(shape.dtype), shape.count, shape.width, shape.hidden),
            .rows = rows,
            .bytes = static_cast<double>(std::min(out.rows, shape.count) * shape.bytes_each()) +
                     bytes_of(input) + bytes_of(out),
            .flops = 6.0 * out.rows * shape.hidden * shape.width,
            .fp8 = input.quantized(),
            .tolerance = input.quantized() ? kFp8Tolerance : KernelCase{}.tolerance};
  }

  RandomMlps mlps;
  std::vector<std::unique_ptr<PackedMlps>> copies;
};

}  // namespace

void linear(Trials& trials, const LayerShapes& shapes) {
  for (const WeightShape& shape : shapes.linears) time_linear(trials, shape, trials.activations());
  for (const WeightShape& shape : shapes.logits) time_linear(trials, shape, DType::kF32);
}

void mlp(Trials& trials, const LayerShapes& shapes) {
  const MlpShape& shape = shapes.shared;
  const MlpRig rig(trials, shape);
  for (const int rows : trials.loads({1, 32, 128, 4096})) {
    Arrays arrays = trials.arrays();
    const Operand input = arrays.operand(rows, shape.hidden, trials.quantizes(shape.dtype));
    const Matrix out = arrays.matrix(trials.activations(), rows, shape.hidden);
    const Scratch scratch = arrays.scratch(trials.backend.mlp_scratch_bytes(shape, rows));
    trials.measure(
        rig.describe(rows, input, out), static_cast<int>(rig.copies.size()),
        [&](int copy) { trials.stream().mlp({input, rig.copies[copy].get(), out, scratch}); },
        [&] {
          Mismatch mismatch;
          compare(mismatch, arrays.read_row(out, rows - 1), rig.mlps, 0, arrays.read_row(input, rows - 1));
          return mismatch.relative();
        });
  }
}

// The picks go round the experts, so that all have as many rows.
void experts(Trials& trials, const LayerShapes& shapes) {
  for (const MlpShape& shape : shapes.experts) {
    const MlpRig rig(trials, shape);
    const int picks = shapes.rule.picks;
    for (const int rows : trials.loads({0, 1, 8, 32, 128, 1024}, 32)) {
      if (rows == 0 && picks == shape.count) continue;
      const int tokens = std::max(rows * shape.count / picks, 1);
      const int slots = tokens * picks;
      // Few picks read few experts, so the calls take other ones in turn.
      const int turns = std::max(shape.count / slots, 1);
      std::vector<ExpertId> ids(static_cast<size_t>(turns) * slots);
      for (size_t i = 0; i < ids.size(); ++i) ids[i] = static_cast<ExpertId>(i % shape.count);

      Arrays arrays = trials.arrays();
      ExpertsArgs args = {
          .input = arrays.operand(tokens, shape.hidden, trials.quantizes(shape.dtype)),
          .picks_per_row = picks,
          .out = arrays.matrix(trials.activations(), slots, shape.hidden),
          .scratch = arrays.scratch(trials.backend.experts_scratch_bytes(shape, tokens, picks))};
      const ExpertId* all_picks = arrays.copy(ids);
      trials.measure(
          rig.describe(rows, args.input, args.out), turns * static_cast<int>(rig.copies.size()),
          [&](int copy) {
            args.weights = rig.copies[copy / turns].get();
            args.picks = all_picks + static_cast<ptrdiff_t>(copy % turns) * slots;
            trials.stream().experts(args);
          },
          [&] {
            Mismatch mismatch;
            compare(mismatch, arrays.read_row(args.out, slots - 1), rig.mlps, static_cast<int>(ids.back()),
                    arrays.read_row(args.input, tokens - 1));
            return mismatch.relative();
          });
    }
  }
}

}  // namespace baleen::kernels
