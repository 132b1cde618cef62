#include <algorithm>
#include <cmath>
#include <cstring>

#include "backend/host/rows.h"
#include "backend/reference/operations.h"

namespace baleen::reference {
namespace {

void round_to_int8(std::span<float> values) {
  float range = kSmallestInt8Range;
  for (const float value : values) range = std::max(range, std::abs(value));
  const float scale = range / kInt8Max;
  for (float& value : values) value = std::nearbyint(value / scale) * scale;
}

}  // namespace

// Eight running sums, only so that real checkpoints run in bearable time. Every width is a multiple of eight.
double dot(const float* a, const float* b, int count) {
  double sums[8] = {};
  for (int i = 0; i < count; i += 8) {
#pragma GCC unroll 8
    for (int lane = 0; lane < 8; ++lane) sums[lane] += static_cast<double>(a[i + lane]) * b[i + lane];
  }
  return ((sums[0] + sums[1]) + (sums[2] + sums[3])) + ((sums[4] + sums[5]) + (sums[6] + sums[7]));
}

void rms_norm(const float* input, const float* weight, float eps, int count, float* out) {
  const double inverse = 1 / std::sqrt(dot(input, input, count) / count + eps);
  for (int i = 0; i < count; ++i) out[i] = static_cast<float>(input[i] * inverse * weight[i]);
}

std::vector<float> product_input(const Operand& input, int row, const Weight& weight) {
  if (!input.quantized() || weight.shape.dtype != DType::kFp8) {
    std::vector<float> values(input.values.row<float>(row), input.values.row<float>(row) + input.values.cols);
    if (weight.shape.dtype == DType::kInt8) round_to_int8(values);
    return values;
  }
  std::vector<float> values(input.codes.cols);
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = from_fp8(input.codes.row<uint8_t>(row)[i]) * input.scales.row<float>(row)[i / kFp8Block];
  }
  return values;
}

std::vector<float> multiply(const Weight& weight, std::span<const float> input) {
  std::vector<float> out(weight.shape.rows);
  for (size_t i = 0; i < out.size(); ++i)
    out[i] = static_cast<float>(dot(weight.row(i), input.data(), weight.shape.cols) +
                                (weight.bias.empty() ? 0 : weight.bias[i]));
  return out;
}

void embed(const EmbedArgs& args) {
  const auto& table = static_cast<const Weight&>(*args.table);
  for (int r = 0; r < args.out.rows; ++r) {
    const TokenId token = resolved_token(args.tokens[r], args.latest_tokens);
    const int row = token - args.first_token;
    for (int c = 0; c < args.out.cols; ++c)
      args.out.row<float>(r)[c] = row >= 0 && row < table.shape.rows ? table.row(row)[c] * args.scale : 0.0F;
  }
}

void norm(const NormArgs& args) {
  for (int r = 0; r < args.input.rows; ++r) {
    float* input = args.input.row<float>(r);
    if (args.addend.present()) {
      for (int c = 0; c < args.input.cols; ++c) input[c] += args.addend.row<float>(r)[c] * args.addend_scale;
    }
    rms_norm(input, args.weight, args.eps, args.input.cols, args.out.values.row<float>(r));
  }
  if (args.out.quantized()) quantize(args.out);
}

void quantize(const Operand& operand) {
  for (int r = 0; r < operand.values.rows; ++r) {
    const float* values = operand.values.row<float>(r);
    for (int first = 0; first < operand.values.cols; first += kFp8Block) {
      const int end = std::min(first + kFp8Block, operand.values.cols);
      float range = kSmallestFp8Range;
      for (int c = first; c < end; ++c) range = std::max(range, std::abs(values[c]));
      const float scale = range / kFp8Max;
      operand.scales.row<float>(r)[first / kFp8Block] = scale;
      for (int c = first; c < end; ++c) operand.codes.row<uint8_t>(r)[c] = to_fp8(values[c] / scale);
    }
  }
}

void linear(const LinearArgs& args) {
  const auto& weight = static_cast<const Weight&>(*args.weight);
  for (int r = 0; r < args.out.rows; ++r) {
    std::ranges::copy(multiply(weight, product_input(args.input, r, weight)), args.out.row<float>(r));
  }
}

void add_bias(const BiasArgs& args) {
  for (int r = 0; r < args.rows.rows; ++r) host::add_bias(args, r);
}

void mix(const MixArgs& args) {
  for (int r = 0; r < args.out.rows; ++r) host::mix(args, r);
}

void gather(const GatherArgs& args) {
  for (int r = 0; r < args.out.rows; ++r) {
    if (args.indices[r] >= 0)
      std::memcpy(args.out.row(r), args.input.row(args.indices[r]), args.out.cols * size_of(args.out.dtype));
  }
}

}  // namespace baleen::reference
