// A matrix is made as bits, with no conversion: each 8 bytes come from one hash of their index, of which a
// value keeps the sign, the mantissa and two bits of exponent. Added to the bits of the smallest magnitude,
// these give a symmetric spread over four octaves in any dtype. Only its root mean square matters, because
// every use of a weight sums many values. Integer and MXFP4 codes are the hash itself, and their scales set
// the size.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <unordered_map>

#include "checkpoint/storage.h"
#include "checkpoint/stores.h"
#include "core/error.h"
#include "ops/attention.h"

namespace baleen {
namespace {

// Standard deviations that the weights are scaled to give.
constexpr float kLogitSpread = 2.5F;
constexpr float kAttentionScoreSpread = 2.0F;
constexpr float kRouterLogitSpread = 1.0F;
// Root mean squares that follow from inputs of 1.
constexpr float kAttentionOutputRms = 0.5F;  // an average of a few values
constexpr float kSwigluRms = 0.6F;

constexpr float kRmsOverSmallest = 6.8F;
constexpr uint8_t kSmallestFp8Code = 0x5F;  // 30, which makes the largest 448

// In [-1, 1).
float uniform(uint64_t key, uint64_t index) {
  return static_cast<float>(mix64(key + index) >> 40) * 0x1p-23F - 1;
}

class BitPattern {
 public:
  BitPattern(DType dtype, float rms) : centred_(dtype == DType::kInt4 ? 0x8888888888888888 : 0) {
    if (dtype > DType::kFp8) return;
    constexpr int kMantissaBits[] = {23, 7, 10, 3};
    const size_t bits = 8 * size_of(dtype);
    const uint64_t every_lane = ~uint64_t{0} / ((uint64_t{1} << bits) - 1);
    random_ = every_lane *
              (uint64_t{1} << (bits - 1) | ((uint64_t{4} << kMantissaBits[static_cast<int>(dtype)]) - 1));
    uint32_t smallest_bits = kSmallestFp8Code;
    if (dtype != DType::kFp8) {
      const float smallest = std::min(rms / kRmsOverSmallest, 2048.0F);  // F16 ends at 65,504
      smallest_bits = dtype == DType::kF32    ? std::bit_cast<uint32_t>(smallest)
                      : dtype == DType::kBf16 ? to_bf16(smallest)
                                              : to_f16(smallest);
    }
    smallest_ = every_lane * smallest_bits;
  }

  // Rows are whole words, because widths are multiples of 32.
  void fill(uint64_t first_counter, size_t words, std::byte* out) const {
    const uint64_t random = random_;
    const uint64_t smallest = smallest_;
    const uint64_t centred = centred_;
    for (size_t i = 0; i < words; ++i) {
      uint64_t word = (mix64(first_counter + i) & random) + smallest;
      word |= centred & ~(word << 1 | word << 2 | word << 3);
      std::memcpy(out + i * sizeof word, &word, sizeof word);
    }
  }

 private:
  uint64_t random_ = ~uint64_t{0};
  uint64_t smallest_ = 0;
  uint64_t centred_;  // turns int4's -8, which has no opposite, into 0
};

float code_rms(DType dtype) {
  if (dtype == DType::kFp8) return kRmsOverSmallest * from_fp8(kSmallestFp8Code);
  return dtype == DType::kInt8 ? 73.9F : dtype == DType::kInt4 ? 4.18F : 2.93F;
}

// A scale that gives a quantized weight about this root mean square. `random` is in [-1, 1).
float scale_for(DType dtype, bool power_of_two, float rms, float random) {
  const float wanted = std::min(rms / code_rms(dtype), kLargestNibbleScale / 4);
  if (power_of_two) {
    // One of two, the second four times the first, in the proportion that has the right mean square.
    const float low = from_e8m0(to_e8m0(wanted / 1.4F));
    return (random + 1) / 2 < (wanted * wanted / (low * low) - 1) / 15 ? 4 * low : low;
  }
  const float scale = wanted * (0.97F + 0.4F * random);
  return dtype == DType::kInt4 ? from_bf16(to_bf16(scale)) : scale;
}

// The root of the summed squares of a token's routing weights, roughly.
float routing_gain(const RoutingRule& rule) {
  const auto picks = static_cast<float>(rule.picks);
  if (rule.normalize) return rule.scale / std::sqrt(picks);
  if (rule.score == RoutingRule::Score::kSigmoid) return rule.scale * std::sqrt(picks);
  return rule.scale * 1.4F / std::sqrt(static_cast<float>(rule.experts));
}

int query_size(const ModelConfig& config) {
  if (const auto* compressed = std::get_if<CompressedConfig>(&config.attention)) return compressed->head_size;
  const auto* grouped = std::get_if<GroupedConfig>(&config.attention);
  return grouped != nullptr ? grouped->head_size : LatentShape::kUnrotated + LatentShape::kRotary;
}

bool is_array(TensorRole role, const WeightShape& shape) {
  using enum TensorRole;
  return role == kNorm || role == kFinalNorm || role == kRouterBias || role == kBias || role == kSink ||
         role == kPickTable || (role == kStreamMix && shape.rows == 1);
}

// Steps of random lengths around the circle of experts, which together never close it.
float listed_pick(const RoutingRule& rule, uint64_t key, int index) {
  const int first = index - index % rule.picks;
  uint64_t expert = mix64(key + first) % rule.experts;
  for (int i = first + 1; i <= index; ++i) expert += 1 + mix64(key + i) % (rule.experts / rule.picks);
  return static_cast<float>(expert % rule.experts);
}

class DummyStore final : public WeightStore {
 public:
  DummyStore(ModelConfig config, uint64_t seed) : config_(std::move(config)), seed_(seed) {
    for (const TensorSpec& spec : tensor_table(config_)) entries_[spec.name] = {spec.matrix(), spec.role};
  }

  WeightSource open(const std::string& name) const override {
    const auto found = entries_.find(name);
    require(found != entries_.end(), "dummy weights: the model has no tensor \"{}\"", name);
    const auto [shape, role] = found->second;
    uint64_t key = mix64(seed_);
    for (const unsigned char c : name) key = mix64(key + c);

    WeightSource source = is_array(role, shape) ? make_array(shape, role, key)
                                                : make_matrix(shape, matrix_rms(role, shape.cols), key);
    source.read_rows = [name, total = shape.rows, read = std::move(source.read_rows)](int first_row, int rows,
                                                                                      void* out) {
      require(first_row >= 0 && rows >= 0 && rows <= total - first_row,
              "dummy weights: tensor \"{}\" has {} rows, and {} from row {} were asked for", name, total,
              rows, first_row);
      if (rows > 0) read(first_row, rows, out);
    };
    return source;
  }

 private:
  struct Entry {
    WeightShape shape;
    TensorRole role;
  };

  // The residual stream starts at 1, and all branches together add about as much variance again. Larger
  // branches would let attention, which keeps what tokens share and averages the rest away, pull every token
  // towards one direction and so towards the same experts.
  float matrix_rms(TensorRole role, int inputs) const {
    const float unit = 1 / std::sqrt(static_cast<float>(inputs));  // keeps a vector's size
    const float branch = unit / std::sqrt(2.0F * static_cast<float>(config_.layers)) / config_.residual_scale;
    switch (role) {
      case TensorRole::kEmbedding:
        return 1 / config_.embedding_scale;
      case TensorRole::kHead:
        return unit * kLogitSpread / config_.logit_scale;
      case TensorRole::kQuery:
        return unit * kAttentionScoreSpread / config_.softmax_scale /
               (config_.rotary.magnitude * config_.rotary.magnitude) /
               std::sqrt(static_cast<float>(query_size(config_)));
      case TensorRole::kAttentionOutput:
        return branch / kAttentionOutputRms;
      case TensorRole::kMlpOutput:
        return branch / kSwigluRms;
      case TensorRole::kExpertOutput:
        // Halved, so that a pick that rounding changes moves the result about as little as in a trained
        // model.
        return branch / kSwigluRms / routing_gain(config_.moe->rule) / 2;
      case TensorRole::kRouter:
        return unit * kRouterLogitSpread;
      default:
        return unit;
    }
  }

  float array_value(TensorRole role, uint64_t key, int index) const {
    if (role == TensorRole::kPickTable) return listed_pick(config_.moe->rule, key, index);
    const float random = uniform(key, index);
    if (role == TensorRole::kBias) return 0.1F * random;
    if (role == TensorRole::kSink) return 2 + 2 * random;
    if (role == TensorRole::kStreamMix) return 0.6F + 0.5F * random;
    // A bias that all experts share changes no pick. This one makes every biased score negative, and is too
    // large for BF16 to keep the differences: the two cases that routers get wrong.
    if (role == TensorRole::kRouterBias) return -2.5F + 0.02F * random;
    const float gain = 1 + 0.25F * random;
    if (role != TensorRole::kFinalNorm || !config_.tied_embeddings) return gain;
    // Without mixed signs, a tied head would always predict the token that it was given.
    return std::copysign(gain, uniform(~key, index)) * matrix_rms(TensorRole::kHead, config_.hidden) /
           matrix_rms(TensorRole::kEmbedding, config_.hidden);
  }

  WeightSource make_array(const WeightShape& shape, TensorRole role, uint64_t key) const {
    return {.shape = shape, .read_rows = [this, shape, role, key](int first_row, int rows, void* out) {
              std::vector<float> values(static_cast<size_t>(rows) * shape.cols);
              for (int i = 0; i < std::ssize(values); ++i)
                values[i] = array_value(role, key, first_row * shape.cols + i);
              narrow(shape.dtype, values.data(), out, values.size());
            }};
  }

  WeightSource make_matrix(const WeightShape& shape, float rms, uint64_t key) const {
    const size_t row_words = shape.row_bytes() / sizeof(uint64_t);
    WeightSource source{.shape = shape,
                        .read_rows = [pattern = BitPattern(shape.dtype, rms), row_words, key](
                                         int first_row, int rows, void* out) {
                          pattern.fill(key + first_row * row_words, rows * row_words,
                                       static_cast<std::byte*>(out));
                        }};
    if (shape.scaled()) {
      const bool powers = storage_of(shape.dtype, config_.formats.naming).scales_dtype == "F8_E8M0" ||
                          shape.dtype == DType::kMxfp4;
      source.read_scales = [rms, key, shape, powers](int first_row, int rows, int first_col, int cols,
                                                     float* out) {
        for (int r = first_row; r < first_row + rows; ++r) {
          for (int c = first_col; c < first_col + cols; ++c)
            *out++ = scale_for(shape.dtype, powers, rms,
                               uniform(~key, static_cast<uint64_t>(r) * shape.scale_cols() + c));
        }
      };
    }
    return source;
  }

  ModelConfig config_;
  uint64_t seed_;
  std::unordered_map<std::string, Entry> entries_;
};

}  // namespace

std::unique_ptr<WeightStore> make_dummy_weights(const ModelConfig& config, uint64_t seed) {
  return std::make_unique<DummyStore>(config, seed);
}

}  // namespace baleen
