#include "engine/leader.h"

#include <thread>

#include "engine/step_input.h"

namespace baleen {
namespace {

// Between rounds that have no step, and only let experts move.
constexpr std::chrono::microseconds kIdlePause{500};

}  // namespace

Leader::Leader(Crew& crew, Rank& rank)
    : crew_(crew), rank_(rank), group_(crew.layout().group_of(rank.index())), scheduler_(crew.plan) {}

// A step is scheduled while the device runs the one before. A token that the host has not seen is taken from
// the device's own record of the seat; if it turns out to end its request, one row has been wasted.
void Leader::run() {
  while (true) {
    read_mail();
    if (rank_.poll()) continue;
    Step step = scheduler_.schedule();
    require(!step.empty() || rank_.in_flight() || scheduler_.idle(), "requests are waiting and none can run");
    if (!round_is_due()) {
      if (step.empty() && !stopping_ && directives_.empty() && !moving_experts_) {
        announce();
        continue;
      }
      wake_others();
    }
    if (!take_round(std::move(step))) return;
  }
}

void Leader::read_mail() {
  const bool idle = !round_is_due() && scheduler_.idle() && directives_.empty();
  if (idle && moving_experts_) std::this_thread::sleep_for(kIdlePause);
  const bool sleep = idle && !moving_experts_;
  if (sleep) crew_.watch.rest(rank_.index());
  Mail mail = crew_.switchboard.take_mail(rank_.index(), sleep);
  rank_.begin_turn();

  if (mail.flush) scheduler_.flush_prefix_cache();
  for (auto& [id, request] : mail.arrivals)
    scheduler_.add(std::make_shared<Sequence>(id, std::move(request)));
  for (const RequestId id : mail.cancellations) scheduler_.cancel(id, news_);
  arrivals_ += std::ssize(mail.arrivals);
  changed_ |= !mail.arrivals.empty();
  controls_ = mail.controls.value_or(controls_);
  directives_.insert(directives_.end(), mail.directives.begin(), mail.directives.end());
  moving_experts_ = mail.moving.value_or(moving_experts_);
  stopping_ |= mail.stop;
  due_round_ = std::max(due_round_, mail.round);
}

void Leader::wake_others() {
  for (int group = 0; group < crew_.layout().groups; ++group) {
    if (group != group_) crew_.switchboard.send_mail(group, {.round = rounds_ + 1});
  }
}

// Returns false if it was the last.
bool Leader::take_round(Step step) {
  StepHeader header = make_header(step);
  header.stop = stopping_;
  header.controls = controls_;
  if (!directives_.empty()) {
    header.directive = directives_.front();
    directives_.pop_front();
  }
  const Agreement agreement =
      agree(crew_.plan.steps, crew_.leaders.gather<StepHeader>(rank_.index(), {&header, 1}));
  ++rounds_;

  const StepShape& shape = agreement.shape;
  const auto order = std::make_shared<Order>(Order{agreement});
  if (shape.rows > 0) {
    order->input = make_input(step, shape);
    due_round_ = rounds_ + 1;
    ++step_kinds_[{shape.exchange, shape.split, shape.graph}];
  }
  crew_.switchboard.send_order(group_, order);
  changed_ |= !scheduler_.idle();
  announce();
  rank_.carry_out(order, std::bind_front(&Leader::commit, this, std::move(step)));
  return !agreement.stop;
}

void Leader::commit(const Step& step, std::span<const SampleOutcome> outcomes) {
  std::vector<ScoredToken> results = read_outcomes(step, outcomes);
  scheduler_.commit(step, results, news_);
  announce();
}

void Leader::announce() {
  if (!std::exchange(changed_, false) && news_.empty()) return;
  Report report{.group = group_,
                .arrivals = arrivals_,
                .stats = scheduler_.stats(),
                .step_kinds = {step_kinds_.begin(), step_kinds_.end()}};
  for (auto& [sequence, update] : news_) {
    update.group = group_;
    report.updates.emplace_back(sequence->id, std::move(update));
  }
  news_.clear();
  crew_.front_end.report(std::move(report));
}

}  // namespace baleen
