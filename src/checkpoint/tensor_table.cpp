#include "checkpoint/tensor_table.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <functional>
#include <numeric>

#include "checkpoint/architectures/family.h"

namespace baleen {

int64_t TensorSpec::elements() const {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

WeightShape TensorSpec::matrix() const {
  return {dtype, static_cast<int>(elements() / shape.back()), static_cast<int>(shape.back())};
}

ModelDescription describe_model(const ModelConfig& config) {
  ModelDescription model{config};
  TableBuilder table(model);
  std::ranges::find(families(), config.architecture, &Family::architecture)->describe(table);
  return model;
}

std::string layer_prefix(const ModelConfig& config, int layer) {
  const int draft = layer - config.layers;
  if (config.architecture == Architecture::kDeepseekV4)
    return draft < 0 ? fmt::format("layers.{}.", layer) : fmt::format("mtp.{}.", draft);
  return fmt::format("model.layers.{}.", draft < 0 ? layer : layer + config.cut_layers);
}

std::string name_for_expert(std::string name, int expert) {
  const size_t star = name.find('*');
  if (star != std::string::npos) name.replace(star, 1, std::to_string(expert));
  return name;
}

std::vector<TensorSpec> tensor_table(const ModelConfig& config) {
  const std::vector<TensorSpec> weights = describe_model(config).weights;
  const auto numbered = [](const TensorSpec& spec) { return spec.name.find('*') != std::string::npos; };
  std::vector<TensorSpec> table;
  for (auto next = weights.begin(); next != weights.end();) {
    const auto first = std::find_if(next, weights.end(), numbered);
    table.insert(table.end(), next, first);
    next = std::find_if_not(first, weights.end(), numbered);
    for (int expert = 0; first != next && expert < config.moe->rule.experts; ++expert) {
      for (auto spec = first; spec != next; ++spec)
        table.emplace_back(*spec).name = name_for_expert(spec->name, expert);
    }
  }
  return table;
}

bool is_spare_tensor(const ModelConfig& config, std::string_view name) {
  if (name.ends_with(".rotary_emb.inv_freq") || !name.starts_with(config.tensor_prefix)) return true;
  name.remove_prefix(config.tensor_prefix.size());
  const auto number_after = [&](std::string_view prefix) {
    int number = -1;
    if (name.starts_with(prefix))
      std::from_chars(name.data() + prefix.size(), name.data() + name.size(), number);
    return number;
  };
  const bool v4 = config.architecture == Architecture::kDeepseekV4;
  const int stored_layers = config.layers + config.cut_layers;
  const int layer = number_after(v4 ? "layers." : "model.layers.");
  const int draft = v4 ? number_after("mtp.") : layer - stored_layers;
  // A draft layer's copies of the embedding and the head are never read.
  if (draft == 0 && config.drafts > 0) {
    return std::ranges::any_of(std::array{".embed_tokens.weight", ".head.weight"},
                               [&](const char* end) { return name.ends_with(end); });
  }
  if (v4 && name.starts_with("mtp.")) return true;
  return layer >= config.layers && layer < stored_layers + config.draft_layers;
}

}  // namespace baleen
