#pragma once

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
};

// A weight, with the name and shape that it would have unquantized. storage.h gives its tensors in a file.
struct TensorSpec {
  std::string name;
  std::vector<int64_t> shape;
  DType dtype = DType::kBf16;  // as the config implies it; a file's header has the last word
  TensorRole role = TensorRole::kNorm;
  bool draft = false;                     // of a multi-token prediction layer, which is not loaded
  std::optional<Projections> projection;  // where a checkpoint may quantize it

  int64_t elements() const;
  // As WeightStore::open presents it.
  WeightShape matrix() const;
};

// Every weight of a checkpoint with this config.
std::vector<TensorSpec> tensor_table(const ModelConfig& config);

// Whether a checkpoint may hold this tensor although nothing reads it: a draft layer's, a layer's that an
// override has cut off, or saved rotary frequencies.
bool is_spare_tensor(const ModelConfig& config, std::string_view name);

}  // namespace baleen
