#include <algorithm>
#include <cmath>
#include <numeric>

#include "backend/host/rows.h"

namespace baleen::host {
namespace {

constexpr int kStreams = MixArgs::kStreams;

// Many running sums, so that the compiler can use vectors without changing the order.
float dot(const float* a, const float* b, int count) {
  constexpr int kSums = 32;
  float sums[kSums] = {};
  for (int i = 0; i < count; i += kSums) {
    for (int lane = 0; lane < kSums; ++lane) sums[lane] += a[i + lane] * b[i + lane];
  }
  return std::accumulate(sums, sums + kSums, 0.0F);
}

void take_in(const MixArgs& args, int row, const float* post, const float* comb) {
  const int hidden = args.out.cols;
  float* streams = args.streams.row<float>(row);
  if (args.addend.present()) {
    for (int c = 0; c < args.streams.cols; ++c) streams[c] += args.addend.row<float>(row)[c % hidden];
    return;
  }
  const std::vector<float> branch = read_row(args.branch, row);
  const std::vector<float> before = read_row(args.streams, row);
  for (int k = 0; k < kStreams; ++k, streams += hidden) {
    for (int c = 0; c < hidden; ++c) streams[c] = post[k] * branch[c];
    for (int j = 0; j < kStreams; ++j) {
      for (int c = 0; c < hidden; ++c) streams[c] += comb[j * kStreams + k] * before[j * hidden + c];
    }
  }
}

// Of rows, or with strides the other way round of columns.
void divide_by_sums(float* comb, int across, int along, float eps) {
  for (int line = 0; line < kStreams; ++line) {
    float sum = 0;
    for (int i = 0; i < kStreams; ++i) sum += comb[line * across + i * along];
    for (int i = 0; i < kStreams; ++i) comb[line * across + i * along] /= sum + eps;
  }
}

void balance(const MixArgs& args, float* comb) {
  for (int j = 0; j < kStreams; ++j) {
    const std::span row(comb + j * kStreams, kStreams);
    const float largest = std::ranges::max(row);
    for (float& value : row) value = std::exp(value - largest);
  }
  divide_by_sums(comb, kStreams, 1, 0);
  for (float& value : std::span(comb, kStreams * kStreams)) value += args.eps;
  for (int round = 0; round < args.rounds; ++round) {
    if (round > 0) divide_by_sums(comb, kStreams, 1, args.eps);
    divide_by_sums(comb, 1, kStreams, args.eps);
  }
}

}  // namespace

void add_bias(const BiasArgs& args, int row) {
  std::vector<float> values = read_row(args.rows, row);
  for (int c = 0; c < args.rows.cols; ++c) values[c] += args.bias[c];
  narrow(args.rows.dtype, values.data(), args.rows.row(row), values.size());
}

void mix(const MixArgs& args, int row) {
  float* pre = args.mixtures + row * MixArgs::kMixtures;
  float* comb = pre + 2 * kStreams;
  take_in(args, row, pre + kStreams, comb);

  const float* streams = args.streams.row<float>(row);
  const int width = args.streams.cols;
  const float inverse =
      1 / std::sqrt(dot(streams, streams, width) / static_cast<float>(width) + args.norm_eps);
  for (int i = 0; i < args.count; ++i) {
    const int part = MixArgs::part_of(i);
    const float logit =
        dot(args.weights + i * width, streams, width) * inverse * args.scale[part] + args.base[i];
    const float sigmoid = 1 / (1 + std::exp(-logit));
    pre[i] = part == 0 ? sigmoid + args.eps : part == 1 ? 2 * sigmoid : logit;
  }
  if (args.count == MixArgs::kMixtures) balance(args, comb);

  const std::span out(args.out.row<float>(row), args.out.cols);
  std::ranges::fill(out, 0.0F);
  for (int j = 0; j < kStreams; ++j, streams += out.size()) {
    for (size_t c = 0; c < out.size(); ++c) out[c] += pre[j] * streams[c];
  }
}

}  // namespace baleen::host
