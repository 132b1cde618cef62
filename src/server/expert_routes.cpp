#include "server/expert_routes.h"

#include <algorithm>

#include "placement/files.h"
#include "server/errors.h"
#include "server/expert_dump.h"

namespace baleen {
namespace {

// It has as many rows as the counts, so that the engine can say if they are too few or too many.
Placement rebalanced(const Counts& counts, Placement current, const BalanceTarget& target) {
  const int experts = static_cast<int>(std::ranges::max(current.cells)) + 1;
  require(counts.width == experts, "the body has counts for {} experts in a layer, and the model has {}",
          counts.width, experts);
  Placement rows = trivial_placement(counts.layers, experts, target.slots);
  std::copy_n(current.cells.begin(), std::min(current.cells.size(), rows.cells.size()), rows.cells.begin());
  return rebalance(counts, target, rows);
}

}  // namespace

ExpertService& ExpertRoutes::recorder() const {
  if (!model_.experts.recorded)
    reject("", "expert load is recorded only with --expert-distribution-recorder-mode");
  return *model_.service.experts();
}

std::string ExpertRoutes::start_recording() {
  recorder().start_recording();
  unwritten_.reset();
  return "Started recording the expert distribution.\n";
}

std::string ExpertRoutes::stop_recording() {
  recorder().stop_recording();
  return "Stopped recording the expert distribution.\n";
}

std::string ExpertRoutes::dump_record() {
  if (!unwritten_) unwritten_ = recorder().dump_record();
  std::string line = "Dumped the expert distribution to";
  try {
    for (const auto& path : write_dump(*unwritten_, model_.layout, model_.experts.dump_folder))
      line += " " + path.string();
  } catch (const Error& error) {
    fail("{}; the record is kept, and the next dump writes it", error.what());
  }
  unwritten_.reset();
  return line + "\n";
}

std::string ExpertRoutes::placement() const {
  if (model_.experts.first_placement.cells.empty()) reject("", "the model has no experts");
  const ExpertService* service = model_.service.experts();
  JsonWriter out;
  out.begin_object().field("version", kExpertFileVersion);
  // In this order, a placement that is said to be at rest is never one from the middle of a move.
  Placement placement = model_.experts.first_placement;
  bool moving = false;
  if (service != nullptr) {
    const ExpertStats before = service->stats();
    placement = service->placement();
    const ExpertStats after = service->stats();
    moving = after.moving || after.rebalances != before.rebalances;
  }
  write_placement(out.field("moving", moving).key("physical_to_logical_map"), placement);
  return out.end_object().take();
}

std::string ExpertRoutes::move(std::string_view body) const {
  const ServedExperts& experts = model_.experts;
  if (!experts.movable) reject("", "experts move only with --enable-eplb and expert parallelism");
  ExpertService& service = *model_.service.experts();
  if (service.stats().moving) throw Conflict("the experts are being moved already; try again later");
  const Placement current = service.placement();
  Placement target;
  try {
    const ExpertFile file = parse_expert_file(body, "the body");
    target = file.placement ? *file.placement
                            : rebalanced(file.counts.value_or(Counts{}), current, experts.target);
    service.move(target);
  } catch (const Unavailable&) {
    throw;
  } catch (const Error& error) {
    reject("", "{}", error.what());
  }
  int64_t copies = 0;
  for (int layer = experts.first_layer; layer < current.layers; ++layer)
    copies += copies_between(current[layer], target[layer], experts.target.blocks);
  return JsonWriter().begin_object().field("copies", copies).end_object().take();
}

}  // namespace baleen
