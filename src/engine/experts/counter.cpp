#include "engine/experts/counter.h"

#include <algorithm>
#include <utility>

namespace baleen {

Counter::Memory::Memory(Arena& device, Arena& host, const ExpertPlan& plan)
    : total_cells(static_cast<size_t>(plan.layers.count) * (plan.experts + plan.target.slots)),
      step_cells(static_cast<size_t>(plan.layers.count) *
                 (plan.records_slots() ? plan.target.slots : plan.experts)),
      totals(device.take<uint32_t>(total_cells)),
      ring(device.take<uint32_t>(step_cells * plan.recorder_steps)),
      sample(host.take<uint32_t>(total_cells)) {}

Counter::Counter(const ExpertPlan& plan, const Memory& memory, Runner& runner, const ExpertBank& bank,
                 int rank, std::function<void(Tidings)> tell)
    : plan_(plan), memory_(memory), runner_(runner), bank_(bank), rank_(rank), tell_(std::move(tell)) {
  runner.stream().fill(memory.totals, std::byte{0}, memory.total_cells * sizeof(uint32_t));
}

void Counter::obey(Directive directive) {
  flush();
  Tidings answer{.kind = Tidings::Kind::kAnswer, .number = ++answers_};
  if (directive == Directive::kDump) dump(answer);
  if (directive != Directive::kDump) recording_ = directive == Directive::kStart;
  if (directive != Directive::kStop) {
    recorded_steps_ = 0;
    passes_.clear();
    kept_tokens_ = 0;
  }
  tell_(std::move(answer));
}

void Counter::before_step(const StepShape& shape, const StepInput& input) {
  if (recording_ && plan_.recorder == RecorderMode::kPerToken) tokens_ = runner_.read_tokens(shape, input);
}

void Counter::after_step(const StepShape& shape, const StepInput& input) {
  ++steps_;
  const std::vector<TallyArgs> lanes = runner_.picks_on_device(shape, input);
  tally(lanes, memory_.totals, memory_.totals + plan_.layers.count * plan_.experts);
  if (recording_ && plan_.recorder_steps > 0) {
    uint32_t* row = memory_.ring + recorded_steps_++ % plan_.recorder_steps * memory_.step_cells;
    runner_.stream().fill(row, std::byte{0}, memory_.step_cells * sizeof(uint32_t));
    if (plan_.records_slots()) {
      tally(lanes, nullptr, row);
      keep_pass(shape, input);
    } else {
      tally(lanes, row, nullptr);
    }
  }
  if (sampled_ && sampled_->reached()) tell_sample();
  if (++unsampled_steps_ == plan_.sample_steps) take_sample();
}

void Counter::tally(std::vector<TallyArgs> lanes, uint32_t* by_expert, uint32_t* by_slot) {
  for (TallyArgs& lane : lanes) {
    lane.by_expert = by_expert;
    lane.by_slot = by_slot;
    lane.experts = plan_.experts;
    lane.slots = plan_.target.slots;
    lane.table = bank_.slot_table(plan_.layers.first);
    lane.table_stride = plan_.tables().words;
    runner_.stream().tally(lane);
  }
}

void Counter::keep_pass(const StepShape& shape, const StepInput& input) {
  PassRecord& pass = passes_.emplace_back(PassRecord{.step = steps_, .tokens = std::exchange(tokens_, {})});
  if (plan_.recorder == RecorderMode::kPerToken) {
    for (const std::vector<ExpertId>& layer : runner_.read_picks(shape, input))
      pass.picks.insert(pass.picks.end(), layer.begin(), layer.end());
  }
  kept_tokens_ += pass.tokens.size();
  while (std::ssize(passes_) > (kept_tokens_ > ExpertPlan::kRecordedTokens ? 1 : plan_.recorder_steps)) {
    kept_tokens_ -= passes_.front().tokens.size();
    passes_.pop_front();
  }
}

void Counter::take_sample() {
  tell_sample();
  Stream& stream = runner_.stream();
  stream.download(memory_.sample, memory_.totals, memory_.total_cells * sizeof(uint32_t));
  stream.fill(memory_.totals, std::byte{0}, memory_.total_cells * sizeof(uint32_t));
  sampled_ = stream.record();
  sample_ = {
      .number = sample_.number + 1, .steps = std::exchange(unsampled_steps_, 0), .recorded = recording_};
}

void Counter::tell_sample() {
  if (!sampled_) return;
  std::exchange(sampled_, nullptr)->wait();
  Tidings sample = sample_;
  sample.counts.assign(memory_.sample, memory_.sample + memory_.total_cells);
  tell_(std::move(sample));
}

void Counter::flush() {
  if (unsampled_steps_ > 0) take_sample();
  tell_sample();
}

void Counter::dump(Tidings& answer) {
  const int64_t kept =
      plan_.records_slots() ? std::ssize(passes_) : std::min<int64_t>(recorded_steps_, plan_.recorder_steps);
  const size_t cells = memory_.step_cells;
  std::vector<uint32_t> rows(kept * cells);
  for (int64_t done = 0; done < kept;) {
    const int64_t first = (recorded_steps_ - kept + done) % plan_.recorder_steps;
    const int64_t count = std::min(kept - done, plan_.recorder_steps - first);
    runner_.stream().download(&rows[done * cells], memory_.ring + first * cells,
                              count * cells * sizeof(uint32_t));
    done += count;
  }
  runner_.stream().synchronize();
  if (!plan_.records_slots()) {
    answer.counts = std::move(rows);
    return;
  }
  std::vector<PassRecord>& passes = answer.passes.emplace_back(rank_, std::vector<PassRecord>()).second;
  for (const uint32_t* row = rows.data(); PassRecord& pass : passes_) {
    pass.by_slot.assign(row, row + cells);
    passes.push_back(std::move(pass));
    row += cells;
  }
}

}  // namespace baleen
