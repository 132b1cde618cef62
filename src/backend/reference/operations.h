#pragma once

#include <span>
#include <vector>

#include "ops/stream.h"

namespace baleen::reference {

// Weights are held in F32 with their scales applied. `shape` still says how they were stored.
struct Weight : PackedMatrix {
  explicit Weight(const WeightSource& source, std::vector<float> biases = {})
      : values(read_as_floats(source)), bias(std::move(biases)) {
    shape = source.shape;
  }
  const float* row(size_t index) const { return values.data() + index * shape.cols; }

  std::vector<float> values;
  std::vector<float> bias;  // or empty
};

struct Mlp {
  explicit Mlp(const MlpSource& source)
      : gate(source.gate, source.gate_bias),
        up(source.up, source.up_bias),
        down(source.down, source.down_bias) {}
  Weight gate, up, down;
};

struct Mlps : PackedMlps {
  std::vector<std::unique_ptr<Mlp>> each;

  std::vector<std::span<std::byte>> parts_of(int index) const override {
    std::vector<std::span<std::byte>> parts;
    for (Weight* weight : {&each[index]->gate, &each[index]->up, &each[index]->down}) {
      parts.push_back(std::as_writable_bytes(std::span(weight->values)));
      if (shape.biased) parts.push_back(std::as_writable_bytes(std::span(weight->bias)));
    }
    return parts;
  }
};

struct Latent : PackedLatent {
  explicit Latent(const WeightSource& source) : up(source) {}
  Weight up;
};

double dot(const float* a, const float* b, int count);
void rms_norm(const float* input, const float* weight, float eps, int count, float* out);
// Row `row` of `input` as a product with `weight` sees it: through its FP8 codes if both sides are FP8, and
// through int8 codes if the weight is int8.
std::vector<float> product_input(const Operand& input, int row, const Weight& weight);
std::vector<float> multiply(const Weight& weight, std::span<const float> input);

void embed(const EmbedArgs& args);
void norm(const NormArgs& args);
void quantize(const Operand& operand);
void linear(const LinearArgs& args);
void gather(const GatherArgs& args);
void mlp(const MlpArgs& args);
void route(const RouteArgs& args);
void experts(const ExpertsArgs& args);
void combine(const CombineArgs& args);
void latent_attention(const LatentAttentionArgs& args);
void grouped_attention(const GroupedAttentionArgs& args);
void add_bias(const BiasArgs& args);
void mix(const MixArgs& args);
void prepare_heads(const HeadsArgs& args);
void pool(const PoolArgs& args);
void select_keys(const SelectArgs& args);
void compressed_attention(const CompressedAttentionArgs& args);
void sample(const SampleArgs& args);
void exchange(const ExchangeOp& op);

}  // namespace baleen::reference
