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
  const StepPlan& steps;
  const Share& share;
  const Placement& placement;
  std::shared_ptr<ExpertBank> bank;

  // DeepSeek's deliberate rounding goes with FP8 activations.
  HeadsArgs::Rounding rounding(HeadsArgs::Rounding trained) const {
    return precision.fp8_inputs ? trained : HeadsArgs::Rounding::kNone;
  }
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

// A cache, and where the rows have their pages in it.
struct CacheView {
  RowLayout layout;
  PagedCache cache;
};

class AttentionBlock {
 public:
  virtual ~AttentionBlock() = default;
  // `caches` are the layer's, in the description's order.
  virtual void run(const BlockCall& call, std::span<const CacheView> caches, const Rotary& rotary) const = 0;
};

class FeedForwardBlock {
 public:
  virtual ~FeedForwardBlock() = default;
  // `call.out` is complete after the last stage. `picks` has room for this layer's routing.
  virtual void run(const BlockCall& call, Stage stage, ExpertId* picks) const = 0;
};

// Comes before each block and before the head. It adds the last block's output to the residual stream, or at
// the start of a pass takes that from Activations::entry, and gives the normalised input of what follows.
class Junction {
 public:
  enum class Before : uint8_t { kAttention, kFeedForward, kHead, kDraftHead };

  virtual ~Junction() = default;
  virtual void run(Stream& stream, const Activations& activations, const Matrix& branch,
                   const Operand& out) const = 0;
};

// Starts a pass of the draft layer, from the states that a pass has left and the next tokens' embeddings.
class DraftInput {
 public:
  virtual ~DraftInput() = default;
  // `embed` puts this member's term of the embeddings into an F32 matrix.
  virtual void run(const BlockCall& call, const std::function<void(const Matrix&)>& embed) const = 0;
};

// `prefix` is what the block's tensor names begin with, up to and including the dot.
std::unique_ptr<AttentionBlock> make_latent_attention(const BuildContext& context, const std::string& prefix);
std::unique_ptr<AttentionBlock> make_grouped_attention(const BuildContext& context, int layer,
                                                       const std::string& prefix);
std::unique_ptr<AttentionBlock> make_compressed_attention(const BuildContext& context, int layer,
                                                          const std::string& prefix);
std::unique_ptr<FeedForwardBlock> make_dense_mlp(const BuildContext& context, const std::string& prefix);
std::unique_ptr<Junction> make_mixing_junction(const BuildContext& context, const std::string& prefix,
                                               const std::string& norm, bool around_block);
std::unique_ptr<DraftInput> make_draft_input(const BuildContext& context, const std::string& prefix);

// Where an architecture keeps a MoE layer. Names may be empty for what it lacks.
struct MoeTensors {
  std::string router;
  std::string logit_bias;
  std::string bias;    // of the choice alone
  std::string table;   // of each token's picks
  std::string shared;  // the shared expert's prefix
  MlpNames names = kLlamaMlpNames;
  std::string experts;  // their down projection, as the description names it
  std::function<MlpSource(int expert)> open_expert;
};
std::unique_ptr<FeedForwardBlock> make_moe(const BuildContext& context, int layer, const MoeTensors& tensors);

// The junctions of a pre-norm decoder with Llama's names.
std::unique_ptr<Junction> make_llama_junction(const BuildContext& context, Junction::Before place,
                                              const std::string& prefix);

// What an architecture is made of. Each maker is given the layer_prefix, which is empty for the head.
struct Blueprint {
  std::function<std::unique_ptr<AttentionBlock>(int layer, const std::string& prefix)> attention;
  std::function<std::unique_ptr<FeedForwardBlock>(int layer, const std::string& prefix)> feed_forward;
  decltype(&make_llama_junction) junction = make_llama_junction;
  std::string embedding = "model.embed_tokens.weight";
  std::string head = "lm_head.weight";
};

std::unique_ptr<Model> make_decoder(const BuildContext& context, const Blueprint& blueprint);
// What an FFN rank has of one.
std::unique_ptr<Model> make_ffn_model(const BuildContext& context, const Blueprint& blueprint);

}  // namespace baleen
