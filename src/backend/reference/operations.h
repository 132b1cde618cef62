#pragma once

#include <span>
#include <vector>

#include "ops/stream.h"

namespace baleen::reference {

// Weights are held in F32 with their scales applied. `shape` still says how they were stored.
struct Weight : PackedMatrix {
  explicit Weight(const WeightSource& source) : values(read_as_floats(source)) { shape = source.shape; }
  const float* row(size_t index) const { return values.data() + index * shape.cols; }

  std::vector<float> values;
};

struct Mlp {
  explicit Mlp(const MlpSource& source) : gate(source.gate), up(source.up), down(source.down) {}
  Weight gate, up, down;
};

struct Mlps : PackedMlps {
  std::vector<std::unique_ptr<Mlp>> each;

  std::vector<std::span<std::byte>> parts_of(int index) const override {
    const auto bytes = [](Weight& weight) { return std::as_writable_bytes(std::span(weight.values)); };
    return {bytes(each[index]->gate), bytes(each[index]->up), bytes(each[index]->down)};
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
void sample(const SampleArgs& args);
void exchange(const ExchangeOp& op);

}  // namespace baleen::reference
