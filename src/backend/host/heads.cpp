#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "backend/host/rows.h"

namespace baleen::host {
namespace {

constexpr int kPairs = HeadsArgs::kRotary / 2;

void normalize(const HeadsArgs& args, std::span<float> head) {
  if (args.norm == HeadsArgs::Norm::kNone) return;
  const double mean =
      args.norm == HeadsArgs::Norm::kLayer ? std::accumulate(head.begin(), head.end(), 0.0) / args.size : 0;
  double squares = 0;
  for (const float value : head) squares += (value - mean) * (value - mean);
  const double inverse = 1 / std::sqrt(squares / args.size + args.eps);
  for (int c = 0; c < args.size; ++c) {
    head[c] = static_cast<float>((head[c] - mean) * inverse * (args.weight != nullptr ? args.weight[c] : 1) +
                                 (args.bias != nullptr ? args.bias[c] : 0));
  }
}

class Rotation {
 public:
  Rotation(const HeadsArgs& args, int position)
      : halves_(args.rotation == HeadsArgs::Rotation::kFirstHalves) {
    for (int i = 0; i < kPairs; ++i) {
      const double angle = static_cast<float>(position) * args.rotary.frequencies[i];
      cos_[i] = std::cos(angle) * args.rotary.magnitude;
      sin_[i] = std::sin(angle) * args.rotary.magnitude;
    }
  }

  void apply(std::span<float> head) const {
    float* x = halves_ ? head.data() : head.last(HeadsArgs::kRotary).data();
    for (int i = 0; i < kPairs; ++i) {
      float& a = x[halves_ ? i : 2 * i];
      float& b = x[halves_ ? i + kPairs : 2 * i + 1];
      const auto turned = static_cast<float>(a * cos_[i] - b * sin_[i]);
      b = static_cast<float>(b * cos_[i] + a * sin_[i]);
      a = turned;
    }
  }

 private:
  bool halves_;
  std::array<double, kPairs> cos_;
  std::array<double, kPairs> sin_;
};

void transform(std::span<float> head) {
  for (size_t bit = 1; bit < head.size(); bit *= 2) {
    for (size_t low = 0; low < head.size(); ++low) {
      if ((low & bit) != 0) continue;
      const float difference = head[low] - head[low + bit];
      head[low] += head[low + bit];
      head[low + bit] = difference;
    }
  }
  const float factor = 1 / std::sqrt(static_cast<float>(head.size()));
  for (float& value : head) value *= factor;
}

void round_runs(std::span<float> values, int length, DType dtype) {
  const float most = dtype == DType::kFp8 ? kFp8Max : std::ranges::max(kMxfp4Magnitudes);
  for (; !values.empty(); values = values.subspan(length)) {
    const std::span run = values.first(length);
    float largest = 0;
    for (const float value : run) largest = std::max(largest, std::abs(value));
    const float scale = power_of_two_from(std::max(largest / most, kSmallestCacheScale));
    for (float& value : run) {
      const float scaled = value / scale;
      const float step = mxfp4_step(std::abs(scaled));
      value =
          (dtype == DType::kFp8 ? from_fp8(to_fp8(scaled)) : std::nearbyint(scaled / step) * step) * scale;
    }
  }
}

void round_head(HeadsArgs::Rounding rounding, std::span<float> head) {
  using enum HeadsArgs::Rounding;
  if (rounding == kNone) return;
  if (rounding == kUnrotatedFp8)
    return round_runs(head.first(head.size() - HeadsArgs::kRotary), kCacheGroup, DType::kFp8);
  transform(head);
  round_runs(head, rounding == kHadamardFp8 ? kFp8Block : kNibbleGroup,
             rounding == kHadamardFp8 ? DType::kFp8 : DType::kMxfp4);
}

}  // namespace

std::vector<float> prepare_heads(const HeadsArgs& args, int row) {
  const int position = args.layout.positions[row];
  const int tokens = args.cache.tokens_per_entry;
  if (position < 0 || (position + 1) % tokens != 0) return {};
  std::vector<float> values = read_row(args.rows, row);
  const Rotation rotation(args, position + 1 - tokens);
  for (int first = 0; first < args.rows.cols; first += args.size) {
    const std::span head = std::span(values).subspan(first, args.size);
    normalize(args, head);
    rotation.apply(head);
    round_head(args.rounding, head);
  }
  if (args.cache.data != nullptr) return values;
  narrow(args.rows.dtype, values.data(), args.rows.row(row), values.size());
  return {};
}

void keep_for_pooling(const PoolArgs& args, int row) {
  const int position = args.layout.positions[row];
  if (position < 0) return;
  const int channels = args.channels();
  const float* values = args.projected.row<float>(row);
  float* scores = std::copy_n(values, channels, args.stored(row, position));
  std::transform(values + channels, values + 2 * channels, args.bias + position % args.ratio * channels,
                 scores, std::plus());
}

void pool(const PoolArgs& args, int row) {
  const int last = args.layout.positions[row];
  if (last < 0 || (last + 1) % args.ratio != 0) return;
  std::vector<const float*> terms;
  for (int position = std::max(last + 1 - args.span(), 0); position <= last; ++position)
    terms.push_back(args.term(row, position, last));
  for (int c = 0; c < args.out.cols; ++c) {
    float largest = -INFINITY;
    for (const float* term : terms) largest = std::max(largest, term[args.channels() + c]);
    double total = 0;
    double sum = 0;
    for (const float* term : terms) {
      const double weight = std::exp(term[args.channels() + c] - largest);
      total += weight;
      sum += weight * term[c];
    }
    args.out.row<float>(row)[c] = static_cast<float>(sum / total);
  }
}

}  // namespace baleen::host
