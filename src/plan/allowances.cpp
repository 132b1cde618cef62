#include "plan/allowances.h"

namespace baleen {
namespace {

constexpr size_t kCodeBytes = 128 * kMiB;  // and the threads' stacks
constexpr size_t kRankBytes = 96 * kMiB;   // its streams, and the end of its pool's last step
constexpr size_t kLinkBytes = 512 * kMiB;
constexpr size_t kLinkBytesPerNode = 16 * kMiB;

// For one layer's launches in a graph. The embedding and the head count as one more layer.
constexpr size_t kLayerBytes = size_t{96} << 10;
constexpr size_t kLayerBytesAmongRanks = size_t{144} << 10;

}  // namespace

size_t driver_allowance(const StepPlan& steps, const NodeTraits& node) {
  const size_t link = steps.exchange.device_links ? kLinkBytes + kLinkBytesPerNode * steps.layout().nodes : 0;
  return ceil_div(kContextBytes + kCodeBytes, node.ranks_per_device) + kRankBytes + link;
}

size_t graph_allowance(const StepPlan& steps, int passes, const ModelConfig& config) {
  // Layers with an indexer or compressors have more launches.
  const int weight = std::holds_alternative<CompressedConfig>(config.attention) ? 3
                     : indexer_of(config) != nullptr                            ? 2
                                                                                : 1;
  const int layers = weight * (config.layers + config.drafts) + 1 + config.drafts;
  return (steps.layout().ranks() > 1 ? kLayerBytesAmongRanks : kLayerBytes) * layers * passes;
}

}  // namespace baleen
