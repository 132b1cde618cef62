#pragma once

// The parts that architectures are assembled from.

#include <functional>
#include <string>

#include "model/model.h"
#include "model/temporaries.h"

namespace baleen {

struct BuildContext {
  const ModelConfig& config;
  WeightLoader& loader;
  Precision precision;
  const ExchangePlan& exchange;
  const Share& share;
  const ExpertPlan& expert_plan;
  const Placement& placement;
  std::shared_ptr<ExpertBank> bank;
};

struct BlockCall {
  Stream& stream;
  const MicroBatch& batch;
  Operand input;  // the normalised residual stream
  Matrix out;     // what is to be added to it
  std::byte* temporaries;
  Scratch scratch;
  int layer;

  // Completes `out`, of which each member of the group has made one term.
  void sum_over_group() const {
    if (batch.lane != nullptr) batch.lane->sum(out, layer);
  }
};

class AttentionBlock {
 public:
  virtual ~AttentionBlock() = default;
  virtual int cache_width() const = 0;
  virtual void run(const BlockCall& call, const PagedCache& cache, const Rotary& rotary) const = 0;
};

class FeedForwardBlock {
 public:
  virtual ~FeedForwardBlock() = default;
  // `call.out` is complete after the last stage. `picks` has room for this layer's routing.
  virtual void run(const BlockCall& call, Stage stage, ExpertId* picks) const = 0;
};

// `prefix` is what the block's tensor names begin with, up to and including the dot.
std::unique_ptr<AttentionBlock> make_latent_attention(const BuildContext& context, const std::string& prefix);
std::unique_ptr<AttentionBlock> make_grouped_attention(const BuildContext& context,
                                                       const std::string& prefix);
std::unique_ptr<FeedForwardBlock> make_dense_mlp(const BuildContext& context, const std::string& prefix);

// Where an architecture keeps a MoE layer.
struct MoeTensors {
  std::string router;
  std::string bias;     // empty for none
  std::string shared;   // the shared expert's prefix; empty for none
  std::string experts;  // their down projection, as the description names it
  std::function<MlpSource(int expert)> open_expert;
};
std::unique_ptr<FeedForwardBlock> make_moe(const BuildContext& context, int layer, const MoeTensors& tensors);

// What an architecture's layers are made of. Both are given "model.layers.N.".
struct LayerMakers {
  std::function<std::unique_ptr<AttentionBlock>(const std::string& prefix)> attention;
  std::function<std::unique_ptr<FeedForwardBlock>(int layer, const std::string& prefix)> feed_forward;
};
inline std::string layer_prefix(int layer) { return "model.layers." + std::to_string(layer) + "."; }

// A pre-norm decoder with Llama's names for its embedding, norms and head.
std::unique_ptr<Model> make_decoder(const BuildContext& context, const LayerMakers& makers);
// What an FFN rank has of one.
std::unique_ptr<Model> make_ffn_model(const BuildContext& context, const LayerMakers& makers);

}  // namespace baleen
