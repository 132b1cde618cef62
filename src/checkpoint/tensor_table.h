#pragma once

// What an architecture is made of: its weights, with how ranks divide them and what each becomes on a device,
// and its caches. The loader and the memory plan both work from this.

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/config.h"
#include "core/matrix.h"

namespace baleen {

enum class TensorRole : uint8_t {
  kEmbedding,
  kHead,
  kNorm,
  kFinalNorm,
  kQuery,           // the projection whose outputs are the queries
  kAttentionInput,  // every other projection on the way to attention
  kAttentionOutput,
  kMlpInput,   // gate or up, of a dense MLP or of any expert
  kMlpOutput,  // down, of a dense MLP or of the shared experts
  kExpertOutput,
  kRouter,
  kRouterBias,
  kDraftInput,  // joins an embedding and a hidden state for multi-token prediction
  kBias,        // added to a result
  kSink,        // one more logit for each head
  kPickTable,   // each token's experts, which are stored as I64 and read as F32
  kStreamMix,   // gives the mixtures of several residual streams
};

// Of an MLP's gate, up and down projections.
using MlpNames = std::array<std::string_view, 3>;
inline constexpr MlpNames kLlamaMlpNames = {"gate_proj", "up_proj", "down_proj"};
inline constexpr MlpNames kV4MlpNames = {"w1", "w3", "w2"};

// The lines of a memory plan.
enum class WeightKind : uint8_t {
  kRoutedExperts,
  kSharedExperts,
  kDenseMlps,
  kSlicedAttention,
  kWholeAttention,
  kCompressors,
  kIndexers,
  kVocabulary,
  kOther,  // routers, norms and the like
};
inline constexpr size_t kWeightKinds = static_cast<size_t>(WeightKind::kOther) + 1;

// What a weight becomes on a device.
enum class Packing : uint8_t {
  kMatrix,
  kStacked,       // more rows of the matrix before it, whose input it shares; or more of an array
  kBlocks,        // a matrix for each of its cut's runs, with inputs of its own
  kUpProjection,  // of latent attention
  kMlpInput,      // packed with the kMlpOutput that follows, and cut to match it
  kMlpOutput,
  kWords,  // an array, four bytes a value
};

// How ranks divide a weight's rows or columns, which are `runs` equal runs. Share gives a rank's part.
struct Cut {
  enum class By : uint8_t {
    kNothing,
    kHeads,        // over the group, whose members repeat a head where there are too few to go round
    kVocabulary,   // over the group
    kGroupWidth,   // an MLP's width, over the group
    kExpertWidth,  // over the ranks that slice an expert
  };

  By by = By::kNothing;
  bool columns = false;
  int runs = 0;

  static constexpr Cut rows_by_heads(int heads) { return {By::kHeads, false, heads}; }
  static constexpr Cut columns_by_heads(int heads) { return {By::kHeads, true, heads}; }
  bool operator==(const Cut&) const = default;
};

// A weight, with the name and shape that it would have unquantized. storage.h gives its tensors in a file.
struct TensorSpec {
  std::string name;
  std::vector<int64_t> shape;
  DType dtype = DType::kBf16;  // as the config implies it; a file's header has the last word
  TensorRole role = TensorRole::kNorm;
  bool draft = false;  // of a multi-token prediction layer
  bool loaded = true;
  std::optional<Projections> projection;  // where a checkpoint may quantize it
  WeightKind kind = WeightKind::kOther;
  Packing packing = Packing::kMatrix;
  Cut cut;

  int64_t elements() const;
  // As WeightStore::open presents it.
  WeightShape matrix() const;
};

// Some of what a layer keeps of each request.
struct CacheSpec {
  int layer = 0;
  int width = 0;  // a row's channels, for each head
  int heads = 1;  // which a group divides as Cut::By::kHeads says
  int tokens_per_row = 1;
  int window = 0;      // only so many of the latest tokens are kept; 0 for all
  bool exact = false;  // in F32, whatever the cache's dtype
};

struct ModelDescription {
  ModelConfig config;
  // Experts that have tensors of their own are listed once, with "*" for their number. Others are stacked,
  // and their number is the first size.
  std::vector<TensorSpec> weights;
  std::vector<CacheSpec> caches;
};

// With the config's dtypes.
ModelDescription describe_model(const ModelConfig& config);
// What the names of a layer's tensors begin with. Draft layers are numbered on from `config.layers`.
std::string layer_prefix(const ModelConfig& config, int layer);
// `name` with this number for its "*", if it has one.
std::string name_for_expert(std::string name, int expert);

// Every weight of a checkpoint with this config, each expert's by its own name.
std::vector<TensorSpec> tensor_table(const ModelConfig& config);

// Whether a checkpoint may hold this tensor although nothing reads it: an unused draft layer's, a layer's
// that an override has cut off, saved rotary frequencies, or what lies outside the text model.
bool is_spare_tensor(const ModelConfig& config, std::string_view name);

}  // namespace baleen
