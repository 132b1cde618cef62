#include "backend/cuda/exchange/exchange.h"

#include <algorithm>

#include "backend/cuda/arguments.h"
#include "backend/cuda/exchange/launches.h"

namespace baleen::cuda {

LaunchShape shape_for(const Queue& queue, const RowWork& work) {
  constexpr int kFewestWarps = 2;
  const int resident_warps = queue.sm_count() * kRowThreads / kWarp;
  const int row_warps = std::max(ceil_div(work.bytes, kChunkBytes * work.chunks_a_thread * kWarp), 1);
  const int most_warps =
      std::clamp(resident_warps / std::max(work.expected, 1), kFewestWarps, kRowThreads / kWarp);
  const int warps = ceil_div(row_warps, ceil_div(row_warps, most_warps));
  return {.grid = std::min(work.most, std::max(work.expected, queue.sm_count())), .block = warps * kWarp};
}

void exchange(Queue& queue, const ExchangeOp& op) {
  check_arguments(op);
  std::visit([&](const auto& args) { launch(queue, args); }, op.args);
}

}  // namespace baleen::cuda
