#pragma once

// What one rank holds of a model. The loader packs exactly this, and the memory plan adds it up.

#include <array>
#include <memory>
#include <span>
#include <string_view>
#include <variant>
#include <vector>

#include "checkpoint/tensor_table.h"
#include "core/layout.h"
#include "ops/sizing.h"

namespace baleen {

using SharedDescription = std::shared_ptr<const ModelDescription>;

// A weight's input width is cut only at multiples of this.
constexpr int slicing_unit(DType dtype) { return dtype == DType::kFp8 ? kFp8Block : kNibbleGroup; }

struct WeightBytes {
  std::array<size_t, kWeightKinds> kinds = {};

  size_t& operator[](WeightKind kind) { return kinds[static_cast<size_t>(kind)]; }
  size_t operator[](WeightKind kind) const { return kinds[static_cast<size_t>(kind)]; }
  size_t total() const;
  bool operator==(const WeightBytes&) const = default;
};
// "routed experts".
std::string_view name_of(WeightKind kind);

// Rows of weights that share an input, one under another in a single matrix.
struct Product {
  struct Piece {
    const TensorSpec* weight;
    Range rows;
  };

  WeightShape shape;
  std::vector<Piece> pieces;
};

// One thing that a back end packs, or an array of so many words.
struct Holding {
  const TensorSpec* weight;
  std::variant<WeightShape, MlpShape, LatentShape, size_t> shape;
};

// Its functions take weights of its own description, and not copies of them.
class Share {
 public:
  Share(SharedDescription model, const Layout& layout, int rank, int redundant_experts = 0)
      : model_(std::move(model)), layout_(layout), rank_(rank), redundant_experts_(redundant_experts) {}

  // One for each way in which the shares of a side's ranks are shaped, from its first rank on.
  static std::vector<Share> distinct(const SharedDescription& model, const Layout& layout,
                                     int redundant_experts, Side side = Side::kAttention);

  const ModelDescription& model() const { return *model_; }
  const ModelConfig& config() const { return model_->config; }
  const Layout& layout() const { return layout_; }
  int rank() const { return rank_; }
  // Whether it has the routed experts, and whether it has everything else.
  bool holds_experts() const { return layout_.holders().holds(rank_); }
  bool attends() const { return layout_.attends(rank_); }

  Range heads(int total) const;
  Range tokens() const;  // rows of the embedding and the head; the last members may have none
  int experts() const;   // in each layer
  // Of the tables in a model's ExpertBank.
  size_t table_words() const;
  int cache_width(const CacheSpec& cache) const { return cache.width * heads(cache.heads).count; }

  // Of a matrix, or of each expert's. Slices of an MLP's width differ by at most one slicing_unit, nothing is
  // padded, and the last may have no width at all.
  Range rows(const TensorSpec& weight) const;
  Range cols(const TensorSpec& weight) const;

  // The weight, and those stacked under it.
  std::span<const TensorSpec> stack_of(const TensorSpec& first) const;
  // What a weight becomes, by its packing. A matrix and those stacked under it are one product wherever their
  // storage allows.
  std::vector<Product> products(const TensorSpec& first) const;
  MlpShape mlps(const TensorSpec& down) const;
  LatentShape latent(const TensorSpec& up) const;
  size_t words(const TensorSpec& first) const;

  // Throws Error for a weight that no back end takes.
  std::vector<Holding> holdings() const;
  // With the few arrays that a model makes for itself.
  WeightBytes weight_bytes(const Sizing& sizing) const;

 private:
  bool has(const TensorSpec& weight) const {
    return weight.kind == WeightKind::kRoutedExperts ? holds_experts() : attends();
  }
  Range part(const TensorSpec& weight, bool columns) const;

  SharedDescription model_;
  Layout layout_;
  int rank_;
  int redundant_experts_;
};

}  // namespace baleen
