#include "engine/experts/upkeep.h"

#include <algorithm>

namespace baleen {

void Upkeep::add_to(Footprint& footprint, const Sizing& sizing, const Share& share, const StepPlan& plan) {
  if (!plan.experts.counts()) return;
  Arena device;
  Arena host;
  const Counter::Memory counts(device, host, plan.experts);
  if (plan.experts.rebalancing) const Mover::Memory staging(device, host, sizing, share, plan);
  footprint.upkeep_bytes = std::max(footprint.upkeep_bytes, device.used_bytes());
  footprint.upkeep_host_bytes = std::max(footprint.upkeep_host_bytes, host.used_bytes());
}

Upkeep::Upkeep(Backend& backend, const Plan& plan, Model& model, Runner& runner, Steward& steward)
    : memory_(backend.allocate(plan.footprint.upkeep_bytes)),
      host_memory_(backend.allocate_host(plan.footprint.upkeep_host_bytes)),
      stream_(runner.stream()) {
  Arena device(memory_.get());
  Arena host(host_memory_.get());
  const int rank = model.share().rank();
  const auto tell = std::bind_front(&Steward::tell, &steward);
  counter_ = std::make_unique<Counter>(plan.steps.experts, Counter::Memory(device, host, plan.steps.experts),
                                       runner, model.experts(), rank, tell);
  if (plan.steps.experts.rebalancing) {
    mover_ =
        std::make_unique<Mover>(plan.steps, Mover::Memory(device, host, backend, model.share(), plan.steps),
                                backend.traits(), stream_, model.experts(), steward.depot(), rank, tell);
  }
  stream_.synchronize();
}

void Upkeep::before(const Order& order) {
  const auto& [agreement, input] = order;
  if (agreement.stop) return;
  if (agreement.directive == Directive::kSwitch) {
    mover_->switch_over();
  } else if (agreement.directive != Directive::kNone) {
    counter_->obey(agreement.directive);
  }
  if (agreement.shape.rows > 0 && agreement.counted) counter_->before_step(agreement.shape, input);
}

void Upkeep::after(const Order& order) {
  const auto& [agreement, input] = order;
  const bool stepping = agreement.shape.rows > 0;
  if (!agreement.stop) {
    if (stepping && agreement.counted) counter_->after_step(agreement.shape, input);
    if (!stepping) counter_->flush();
    if (mover_) mover_->tend(stepping);
  }
  if (!stepping) stream_.synchronize();
}

}  // namespace baleen
