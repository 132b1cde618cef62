#include "plan/allowances.h"

namespace baleen {
namespace {

constexpr size_t kCodeBytes = 128 * kMiB;  // and the threads' stacks
constexpr size_t kRankBytes = 96 * kMiB;   // its streams, and the end of its pool's last step
constexpr size_t kLinkBytes = 512 * kMiB;
constexpr size_t kLinkBytesPerNode = 16 * kMiB;

constexpr size_t kGraphNodeBytes = 4096;
// The most launches in a layer. The embedding and the head count as one more.
constexpr size_t kLayerLaunches = 24;
constexpr size_t kExchangeLaunches = 24;

}  // namespace

size_t driver_allowance(const StepPlan& steps, const NodeTraits& node) {
  const size_t link = steps.exchange.device_links ? kLinkBytes + kLinkBytesPerNode * steps.layout().nodes : 0;
  return ceil_div(kContextBytes + kCodeBytes, node.ranks_per_device) + kRankBytes + link;
}

size_t graph_allowance(const StepPlan& steps, int passes, int layers) {
  const size_t launches = kLayerLaunches + (steps.layout().ranks() > 1 ? kExchangeLaunches : 0);
  return kGraphNodeBytes * launches * (layers + 1) * passes;
}

}  // namespace baleen
