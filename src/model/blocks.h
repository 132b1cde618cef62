#pragma once

// The parts that architectures are assembled from.

#include <functional>
#include <optional>
#include <string>

#include "model/model.h"

namespace baleen {

struct Precision {
  DType activation = DType::kBf16;
  bool fp8_inputs = false;
  DType cache = DType::kBf16;
};

struct BuildContext {
  const ModelConfig& config;
  WeightLoader& loader;
  Precision precision;
  const ExchangePlan& exchange;
  int rank;

  const Layout& layout() const { return exchange.layout; }
  // This rank's run of something that its group slices.
  Range member_part(int total, int unit = 1) const {
    return even_part(total, layout().group_size, layout().member_of(rank), unit);
  }
};

// A block keeps its own intermediate values in `temporaries`, and lends `scratch` to operations. Blocks run
// one after another, so all of a micro-batch's blocks share these two.
struct BlockMemory {
  size_t temporary_bytes = 0;
  size_t scratch_bytes = 0;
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

class Block {
 public:
  virtual ~Block() = default;
  virtual BlockMemory memory(const Backend& backend, const StepLimits& limits) const = 0;
};

class AttentionBlock : public Block {
 public:
  virtual LayerCache cache() const = 0;
  virtual void run(const BlockCall& call, const PagedCache& cache, const Rotary& rotary) const = 0;
};

class FeedForwardBlock : public Block {
 public:
  virtual int picks_per_row() const = 0;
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
  std::string experts;  // their common prefix, for errors
  std::function<MlpSource(int expert)> open_expert;
};
std::unique_ptr<FeedForwardBlock> make_moe(const BuildContext& context, const MoeTensors& tensors);

struct LayerBlocks {
  std::unique_ptr<AttentionBlock> attention;
  std::unique_ptr<FeedForwardBlock> feed_forward;
};

// A pre-norm decoder with Llama's names for its embedding, norms and head. `make_layer` is given
// "model.layers.N.".
std::unique_ptr<Model> make_decoder(
    const BuildContext& context,
    const std::function<LayerBlocks(int layer, const std::string& prefix)>& make_layer);

}  // namespace baleen
