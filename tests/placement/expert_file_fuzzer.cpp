// The input is read as a file. Counts that are accepted are also balanced, if they are few, and what comes of
// that must be a placement.

#include <cstdlib>

#include "core/arithmetic.h"
#include "core/error.h"
#include "placement/balance.h"
#include "placement/files.h"

namespace baleen {
namespace {

void try_balancing(const Counts& counts) {
  if (std::ranges::min(counts.cells) < 0) std::abort();
  if (counts.cells.size() > 256) return;
  const BalanceTarget target{.blocks = 4,
                             .slots = round_up(counts.width + 1, 4),
                             .nodes = 2,
                             .groups = counts.width % 2 == 0 ? 2 : 1};
  const Placement trivial = trivial_placement(counts.layers, counts.width, target.slots);
  for (const Placement& placement : {balance(counts, target), rebalance(counts, target, trivial, 5)}) {
    check_placement(placement, 0, counts.width, target.slots, "result");
    if (imbalance(counts, placement, target.blocks) < 1 - 1e-9) std::abort();
  }
}

}  // namespace
}  // namespace baleen

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace baleen;
  ExpertFile file;
  try {
    file = parse_expert_file({reinterpret_cast<const char*>(data), size}, "file");
    if (file.placement) check_placement(*file.placement, 0, 4, file.placement->width, "file");
  } catch (const Error&) {
    // A refusal is the right answer to most inputs. Any other exception is a finding.
    return 0;
  }
  if (file.counts) try_balancing(*file.counts);
  return 0;
}
