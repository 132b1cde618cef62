#include "plan/share.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "core/error.h"
#include "ops/arena.h"
#include "plan/expert_plan.h"

namespace baleen {
namespace {

size_t packed_bytes(const Sizing& /*sizing*/, size_t words) { return round_up(4 * words, Arena::kAlignment); }
template <class Shape>
size_t packed_bytes(const Sizing& sizing, const Shape& shape) {
  return sizing.packed_bytes(shape);
}

int block_rows(const TensorSpec& weight) { return WeightShape{weight.dtype}.block_rows(); }

}  // namespace

size_t WeightBytes::total() const { return std::reduce(kinds.begin(), kinds.end()); }

std::string_view name_of(WeightKind kind) {
  constexpr std::array<std::string_view, kWeightKinds> kNames = {
      "routed experts", "shared experts", "dense MLPs",         "sliced attention",        "whole attention",
      "compressors",    "indexers",       "embedding and head", "routers, norms and other"};
  return kNames[static_cast<size_t>(kind)];
}

std::vector<Share> Share::distinct(const SharedDescription& model, const Layout& layout,
                                   int redundant_experts, Side side) {
  const Range ranks = layout.side_ranks(side);
  const Share first(model, layout, ranks.first);
  std::vector<const TensorSpec*> samples;  // of each way in which something is cut
  for (const TensorSpec& weight : model->weights) {
    const auto alike = [&](const TensorSpec* other) {
      return other->cut == weight.cut && other->dtype == weight.dtype && other->shape == weight.shape;
    };
    if (weight.cut.by != Cut::By::kNothing && first.has(weight) && std::ranges::none_of(samples, alike))
      samples.push_back(&weight);
  }
  std::set<std::vector<int>> seen;
  std::vector<Share> shares;
  for (int rank = ranks.first; rank < ranks.end(); ++rank) {
    const Share share(model, layout, rank, redundant_experts);
    std::vector<int> sizes = {share.experts()};
    for (const TensorSpec* weight : samples) {
      const Range own = share.part(*weight, weight->cut.columns);
      sizes.insert(sizes.end(), {own.count, own.first % block_rows(*weight)});
    }
    if (seen.insert(std::move(sizes)).second) shares.push_back(share);
  }
  return shares;
}

Range Share::heads(int total) const {
  const int member = layout_.member_of(rank_);
  if (total < layout_.group_size) return {member * total / layout_.group_size, 1};
  return even_part(total, layout_.group_size, member);
}

Range Share::tokens() const {
  const int vocabulary = config().vocabulary;
  return fixed_part(vocabulary, layout_.vocabulary_part(vocabulary), layout_.member_of(rank_));
}

int Share::experts() const {
  return config().moe ? layout_.experts_of(rank_, config().moe->rule.experts + redundant_experts_).count : 0;
}

size_t Share::table_words() const {
  if (!config().moe || layout_.ranks() == 1) return 0;
  const int experts = config().moe->rule.experts;
  return static_cast<size_t>(config().loaded_layers() - config().dense_layers) *
         TableLayout(experts, layout_.blocks(), layout_.slots_per_block(experts + redundant_experts_)).words;
}

Range Share::part(const TensorSpec& weight, bool columns) const {
  const auto size = static_cast<int>(weight.shape.end()[columns ? -1 : -2]);
  const Cut& cut = weight.cut;
  if (cut.by == Cut::By::kNothing || cut.columns != columns) return {0, size};
  if (cut.by == Cut::By::kVocabulary) return tokens();

  const int unit = slicing_unit(weight.dtype);
  const Range runs = cut.by == Cut::By::kHeads ? heads(cut.runs)
                     : cut.by == Cut::By::kGroupWidth
                         ? even_part(cut.runs, layout_.group_size, layout_.member_of(rank_), unit)
                         : even_part(cut.runs, layout_.expert_slices, layout_.slice_of(rank_), unit);
  return {runs.first * (size / cut.runs), runs.count * (size / cut.runs)};
}

Range Share::rows(const TensorSpec& weight) const { return part(weight, false); }
Range Share::cols(const TensorSpec& weight) const { return part(weight, true); }

std::span<const TensorSpec> Share::stack_of(const TensorSpec& first) const {
  return {&first, std::find_if(&first + 1, std::to_address(model_->weights.end()),
                               [](const TensorSpec& weight) { return weight.packing != Packing::kStacked; })};
}

std::vector<Product> Share::products(const TensorSpec& first) const {
  std::vector<Product> products;
  const auto add = [&](const TensorSpec& weight, Range piece) {
    if (piece.count == 0) return;
    const WeightShape shape{weight.dtype, piece.count, cols(weight).count};
    if (products.empty() || !can_stack(products.back().shape, shape))
      products.push_back({{shape.dtype, 0, shape.cols}});
    products.back().shape.rows += piece.count;
    products.back().pieces.push_back({&weight, piece});
  };
  if (first.packing == Packing::kBlocks) {
    const Range own = rows(first);
    const WeightShape block{first.dtype, first.matrix().rows / first.cut.runs, first.matrix().cols};
    for (int row = own.first; row < own.end(); row += block.rows)
      products.push_back({block, {{&first, {row, block.rows}}}});
    return products;
  }
  for (const TensorSpec& weight : stack_of(first)) {
    // Heads may begin inside an FP8 block. The rest of that block is then a piece of its own.
    const Range own = rows(weight);
    const int cut = std::min(round_up(own.first, block_rows(weight)), own.end());
    add(weight, {own.first, cut - own.first});
    add(weight, {cut, own.end() - cut});
  }
  return products;
}

MlpShape Share::mlps(const TensorSpec& down) const {
  const bool routed = down.kind == WeightKind::kRoutedExperts;
  return {down.dtype, routed ? experts() : 1, rows(down).count, cols(down).count,
          routed && config().moe->biased};
}

// Decoding multiplies by the transpose of its key rows, across the rows and groups that integer and MXFP4
// scales belong to. So in those formats it is widened.
LatentShape Share::latent(const TensorSpec& up) const {
  return {heads(up.cut.runs).count,
          is_quantized(up.dtype) && up.dtype != DType::kFp8 ? DType::kBf16 : up.dtype};
}

size_t Share::words(const TensorSpec& first) const {
  size_t words = 0;
  for (const TensorSpec& weight : stack_of(first))
    words += static_cast<size_t>(weight.matrix().rows) * cols(weight).count;
  return words;
}

std::vector<Holding> Share::holdings() const {
  std::vector<Holding> held;
  for (const TensorSpec& weight : model_->weights) {
    if (!weight.loaded || !has(weight)) continue;
    require(weight.dtype != DType::kInt8 || weight.shape.back() <= kMostInt8Columns,
            "tensor \"{}\" has {} inputs, and an int8 weight may have {}", weight.name, weight.shape.back(),
            kMostInt8Columns);
    switch (weight.packing) {
      case Packing::kMatrix:
      case Packing::kBlocks:
        for (const Product& product : products(weight)) held.push_back({&weight, product.shape});
        break;
      case Packing::kUpProjection:
        held.push_back({&weight, latent(weight)});
        break;
      case Packing::kMlpOutput:
        if (const MlpShape shape = mlps(weight); shape.width > 0) held.push_back({&weight, shape});
        break;
      case Packing::kWords:
        held.push_back({&weight, words(weight)});
        break;
      case Packing::kStacked:
      case Packing::kMlpInput:
        break;
    }
  }
  return held;
}

WeightBytes Share::weight_bytes(const Sizing& sizing) const {
  WeightBytes bytes;
  for (const Holding& held : holdings())
    bytes[held.weight->kind] +=
        std::visit([&](const auto& shape) { return packed_bytes(sizing, shape); }, held.shape);

  // In each layer where every expert is and which are here, and rotary frequencies.
  size_t& other = bytes[WeightKind::kOther];
  other += packed_bytes(sizing, table_words());
  if (!attends()) return bytes;
  other += packed_bytes(sizing, config().rotary.frequencies.size());
  if (const auto* compressed = std::get_if<CompressedConfig>(&config().attention))
    other += packed_bytes(sizing, compressed->rotary.frequencies.size());
  return bytes;
}

}  // namespace baleen
