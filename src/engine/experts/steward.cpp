#include "engine/experts/steward.h"

#include <algorithm>

#include "placement/counts.h"

namespace baleen {
namespace {

// Of the balancedness that is reported.
constexpr int kLatestSteps = 100;

// `rows` has only the layers with experts.
Counts spread_over_layers(const uint32_t* rows, Range layers, int width) {
  auto counts = Counts::filled(layers.end(), width);
  std::copy_n(rows, layers.count * width, counts[layers.first].begin());
  return counts;
}

}  // namespace

Steward::Steward(const Plan& plan, Switchboard& switchboard, Network* network, const FailureHandler& failed)
    : plan_(plan.steps.experts),
      layout_(plan.steps.layout()),
      picks_(plan.steps.exchange.rule.picks),
      switchboard_(switchboard),
      failed_(failed),
      latest_load_(kLatestSteps),
      placement_(plan.placement),
      stats_{.rows = Counts::filled(plan_.layers.end(), layout_.ranks()),
             .picks = Counts::filled(plan_.layers.end(), plan_.experts)},
      record_(empty_record()),
      depot_(layout_, network, failed),
      channel_(network, Topic::kExperts, std::bind_front(&Steward::hear, this), failed) {
  if (plan_.rebalancing) window_.emplace(plan_.rebalancing->window_steps.value_or(1));
  thread_ = std::thread(&Steward::run, this);
}

Steward::~Steward() {
  close();
  thread_.join();
}

void Steward::close() {
  const Lock lock(mutex_);
  closed_ = true;
  changed_.notify_all();
}

ExpertStats Steward::stats() const {
  const Lock lock(mutex_);
  return stats_;
}

Placement Steward::placement() const {
  const Lock lock(mutex_);
  return placement_;
}

void Steward::require_open() const {
  if (channel_.node() != 0) throw Unavailable("only node 0 answers for the experts");
  if (closed_) throw Unavailable("the engine has stopped");
}

ExpertRecord Steward::empty_record() const {
  using Kind = ExpertRecord::Kind;
  return {.kind = !plan_.records_slots()                      ? Kind::kSums
                  : plan_.recorder == RecorderMode::kPerToken ? Kind::kTokens
                                                              : Kind::kPasses,
          .first_layer = plan_.layers.first,
          .experts = plan_.experts,
          .picks = picks_,
          .by_expert = Counts::filled(plan_.layers.end(), plan_.experts),
          .by_slot = Counts::filled(plan_.layers.end(), plan_.target.slots)};
}

ExpertRecord Steward::direct_recorder(Directive directive) {
  require(plan_.recorder.has_value(),
          "expert load is recorded only with --expert-distribution-recorder-mode");
  const std::lock_guard one_at_a_time(directing_);
  Lock lock(mutex_);
  require_open();
  directive_ = directive;
  switchboard_.send_mail(0, {.directives = {directive}});
  changed_.wait(lock, [&] { return answer_ || closed_; });
  require_open();
  return std::exchange(answer_, std::nullopt).value_or(ExpertRecord{});
}

void Steward::move(Placement target) {
  require(plan_.rebalancing.has_value(), "experts move only with --enable-eplb and expert parallelism");
  target = fitted_placement(std::move(target), plan_, "the placement");
  const Lock lock(mutex_);
  require_open();
  if (stats_.moving) throw Unavailable("the experts are being moved already; try again later");
  begin_move(target);
}

void Steward::tell(Tidings tidings) {
  const Lock lock(mutex_);
  if (closed_) return;
  inbox_.push_back(std::move(tidings));
  changed_.notify_all();
}

// Chunks come from node 0, and tidings go to it.
void Steward::hear(int from, ByteReader& message) {
  if (from == 0) {
    Chunk chunk;
    decode(message, chunk);
    return depot_.publish(std::move(chunk));
  }
  Tidings tidings;
  decode(message, tidings);
  tell(std::move(tidings));
}

void Steward::run() {
  try {
    while (true) {
      Lock lock(mutex_);
      changed_.wait(lock, [&] { return closed_ || !inbox_.empty(); });
      if (closed_) return;
      Tidings tidings = std::move(inbox_.front());
      inbox_.pop_front();
      lock.unlock();
      add_up(std::move(tidings));
    }
  } catch (const std::exception& error) {
    failed_(fmt::format("looking after the experts failed: {}", error.what()));
  }
}

void Steward::add_up(Tidings tidings) {
  const auto key = std::pair(tidings.kind, tidings.number);
  if (auto earlier = partial_sums_.extract(key)) tidings.add(std::move(earlier.mapped()));
  if (tidings.ranks < (channel_.node() == 0 ? layout_.ranks() : layout_.node_ranks(channel_.node()).count)) {
    partial_sums_.emplace(key, std::move(tidings));
    return;
  }
  if (channel_.node() != 0) {
    ByteWriter message;
    encode(message, tidings);
    return channel_.send(0, message);
  }
  Lock lock(mutex_);
  switch (tidings.kind) {
    case Tidings::Kind::kSample:
      return take_sample(tidings, lock);
    case Tidings::Kind::kAnswer:
      return take_answer(std::move(tidings));
    case Tidings::Kind::kStaged:
      stats_.moved_bytes += tidings.moved_bytes;
      return switchboard_.send_mail(0, {.directives = {Directive::kSwitch}});
    case Tidings::Kind::kSwitched:
      return end_chunk();
  }
}

void Steward::take_sample(const Tidings& sample, Lock& lock) {
  const Range layers = plan_.layers;
  const Counts by_expert = spread_over_layers(sample.counts.data(), layers, plan_.experts);
  const Counts by_slot =
      spread_over_layers(sample.counts.data() + layers.count * plan_.experts, layers, plan_.target.slots);
  auto by_block = Counts::filled(layers.end(), plan_.target.blocks);
  for (size_t cell = 0; cell < by_slot.cells.size(); ++cell)
    by_block.cells[cell / plan_.slots_per_block()] += by_slot.cells[cell];
  const Range holders = layout_.holders();
  for (int layer = 0; layer < layers.end(); ++layer) {
    for (int rank = holders.first; rank < holders.end(); ++rank)
      stats_.rows[layer][rank] += by_block[layer][layout_.block_of(rank)];
  }
  add(stats_.picks, by_expert);
  latest_load_.add(by_block, sample.steps);
  stats_.balancedness = balancedness(latest_load_.sum());

  if (sample.recorded) {
    record_.steps += sample.steps;
    add(record_.by_expert, by_expert);
    add(record_.by_slot, by_slot);
  }
  if (!window_) return;
  window_->add(by_expert, sample.steps);
  steps_since_planning_ += sample.steps;
  consider_rebalancing(lock);
}

void Steward::take_answer(Tidings answer) {
  answer_ = directive_ == Directive::kStop ? ExpertRecord{} : std::exchange(record_, empty_record());
  answer_->placement = placement_;
  answer_->by_step = std::move(answer.counts);
  answer_->passes.resize(answer.passes.size());
  for (auto& [rank, passes] : answer.passes) answer_->passes.at(rank) = std::move(passes);
  changed_.notify_all();
}

void Steward::consider_rebalancing(Lock& lock) {
  if (!plan_.rebalancing || !window_ || stats_.moving ||
      steps_since_planning_ < plan_.rebalancing->interval_steps)
    return;
  steps_since_planning_ = 0;
  const Placement current = placement_;
  const uint64_t published = published_;
  lock.unlock();

  const Counts counts = window_->sum();
  const int blocks = plan_.target.blocks;
  const bool uneven = 1 / imbalance(counts, current, blocks) <= plan_.rebalancing->balanced_enough;
  const Placement next = uneven ? rebalance(counts, plan_.target, current) : current;
  const bool worthwhile = uneven && worth_moving(counts, current, next, blocks);

  lock.lock();
  if (published != published_) return;  // the operator was quicker
  if (worthwhile) return begin_move(next);
  ++stats_.skipped;
}

void Steward::begin_move(const Placement& target) {
  std::ranges::move(cut_into_chunks(placement_, target, plan_), std::back_inserter(chunks_));
  if (chunks_.empty()) return;
  stats_.moving = true;
  switchboard_.send_mail(0, {.moving = true});
  publish_chunk();
}

void Steward::publish_chunk() {
  Chunk& chunk = chunks_.front();
  chunk.number = ++published_;
  ByteWriter message;
  encode(message, chunk);
  channel_.send_to_others(message);
  depot_.publish(chunk);
}

void Steward::end_chunk() {
  const Chunk& chunk = chunks_.front();
  for (int row = 0; row < chunk.after.layers; ++row)
    std::ranges::copy(chunk.after[row], placement_[chunk.layers[row]].begin());
  stats_.moved_experts += copies_between(chunk.before, chunk.after, plan_.target.blocks);
  chunks_.pop_front();
  if (!chunks_.empty()) return publish_chunk();
  ++stats_.rebalances;
  stats_.moving = false;
  switchboard_.send_mail(0, {.moving = false});
}

}  // namespace baleen
