#include "engine/leader.h"

#include <thread>

#include "engine/step_input.h"

namespace baleen {
namespace {

// Between rounds that have no step, and only let experts move.
constexpr std::chrono::microseconds kIdlePause{500};

}  // namespace

Leader::Leader(Crew& crew, Rank& rank)
    : crew_(crew),
      rank_(rank),
      group_(crew.layout().group_of(rank.index())),
      scheduler_(crew.plan),
      desk_(crew.wharf.get(), crew.plan.steps, crew.numerics, group_, scheduler_, news_) {}

// A step is scheduled while the device runs the one before. A token that the host has not seen is taken from
// the device's own record of the seat; if it turns out to end its request, one row has been wasted.
void Leader::run() {
  while (true) {
    read_mail();
    if (rank_.poll()) continue;
    Step step = scheduler_.schedule();
    stalled_ = step.empty() && !rank_.in_flight();
    require(!stalled_ || scheduler_.awaits_others(), "requests are waiting and none can run");
    if (!rank_.in_flight()) desk_.start_fetching();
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
  const bool idle = !round_is_due() && (stalled_ || scheduler_.idle()) && directives_.empty();
  if (idle && moving_experts_) std::this_thread::sleep_for(kIdlePause);
  const bool sleep = idle && !moving_experts_;
  if (sleep) crew_.watch.rest(rank_.index());
  Mail mail = crew_.switchboard.take_mail(rank_.index(), sleep);
  rank_.begin_turn();

  if (mail.flush) scheduler_.flush_prefix_cache();
  for (auto& [id, request] : mail.arrivals) {
    const auto sequence = std::make_shared<Sequence>(id, std::move(request));
    scheduler_.add(sequence);
    desk_.open(sequence);
  }
  for (HandOffEvent& event : mail.hand_offs) desk_.hear(event);
  for (auto& [id, words] : mail.masks) scheduler_.allow(id, std::move(words));
  for (const RequestId id : mail.cancellations) scheduler_.cancel(id, news_);
  arrivals_ += std::ssize(mail.arrivals);
  changed_ |= !mail.arrivals.empty() || !mail.hand_offs.empty();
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
  StepHeader header = make_header(step, crew_.plan.steps);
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
    order->input = make_input(step, shape, crew_.plan.steps);
    due_round_ = rounds_ + 1;
    ++step_kinds_[{shape.exchange, shape.split, shape.graph}];
  }
  crew_.switchboard.send_order(group_, order);
  changed_ |= !scheduler_.idle();
  announce();
  rank_.carry_out(order, std::bind_front(&Leader::commit, this, std::move(step)));
  return !agreement.stop;
}

void Leader::commit(const Step& step, const LaunchedStep& launched) {
  std::vector<ScoredToken> results = read_outcomes(step, launched.outcomes);
  scheduler_.commit(step, results, news_);
  desk_.offer(step, launched.kept_states);
  desk_.start_fetching();
  announce();
}

void Leader::announce() {
  if (!std::exchange(changed_, false) && news_.empty()) return;
  // Calling off a request that has ended adds no news.
  for (const auto& [sequence, update] : news_) {
    if (update.finish == Finish::kCancelled || update.finish == Finish::kError) desk_.call_off(sequence->id);
  }
  Report report{.group = group_,
                .arrivals = arrivals_,
                .stats = scheduler_.stats(),
                .step_kinds = {step_kinds_.begin(), step_kinds_.end()}};
  desk_.add_totals(report.stats.hand_offs);
  for (auto& [sequence, update] : news_) {
    update.group = group_;
    report.updates.emplace_back(sequence->id, std::move(update));
  }
  news_.clear();
  crew_.front_end.report(std::move(report));
}

}  // namespace baleen
