#include "runtime/drafter.h"

#include "runtime/layers.h"

namespace baleen {

using Phase = SpeculateArgs::Phase;

Drafter::Memory::Memory(Arena& arena, const Sizing& sizing, const Share& share, const StepPlan& plan,
                        const Activations& first_lane)
    : activations(arena, sizing, share, plan, plan.max_running, &first_lane),
      turns(arena.take<SampleRow>(plan.limits.rows)),
      outcomes(arena.take<SampleOutcome>(plan.max_running)),
      last_rows(arena.take<int32_t>(size_t{kMaxLanes} * plan.max_running)),
      accepted(arena.take<int32_t>(plan.max_running)),
      seats(plan.max_running) {}

Drafter::Drafter(Stream& stream, const Model& model, const Sampler& sampler, const Memory& memory,
                 const StepBuffer& step, SampleOutcome* outcomes)
    : stream_(stream),
      model_(model),
      sampler_(sampler),
      memory_(memory),
      step_(step),
      args_{.count = step.size.draws,
            .draws = step.draws,
            .drafting = {step.drafting.tokens, step.drafting.positions, step.drafting.samples},
            .seats = memory.seats,
            .latest_tokens = sampler.latest_tokens,
            .accepted = memory.accepted} {
  for (int lane = 0, first = 0; lane < kMaxLanes; first += step.lanes[lane++].rows) {
    const StepBuffer::Arrays& arrays = step.lanes[lane];
    args_.batches[lane] = {
        arrays.tokens,    arrays.positions, memory.turns + first,
        outcomes + first, arrays.following, memory.last_rows + static_cast<ptrdiff_t>(lane) * memory.seats};
  }
}

void Drafter::speculate(Phase phase, int depth) {
  args_.phase = phase;
  args_.depth = depth;
  stream_.speculate(args_);
}

void Drafter::place_rows() {
  const size_t rows = step_.lanes[0].rows + step_.lanes[1].rows;
  if (rows > 0) stream_.fill(memory_.turns, std::byte{0}, rows * sizeof(SampleRow));
  speculate(Phase::kPlace);
}

void Drafter::draw(int lane, Range slice) {
  args_.batch = lane;
  args_.samples = slice;
  for (int depth = 0; depth <= model_.share().config().drafts; ++depth) {
    speculate(Phase::kVerify, depth);
    sampler_.sample(stream_, slice, args_.batches[lane].samples, args_.batches[lane].outcomes);
  }
}

void Drafter::draft(std::span<const MicroBatch> batches, int most_rows) {
  const ModelConfig& config = model_.share().config();
  speculate(Phase::kAccept);
  std::vector<MicroBatch> accepted(batches.begin(), batches.end());
  for (size_t lane = 0; lane < accepted.size(); ++lane) {
    accepted[lane].tokens = step_.lanes[lane].following;
    accepted[lane].drafting = true;
  }
  enqueue_layers(stream_, model_, accepted, {config.layers, 1});

  MicroBatch latest = accepted.front();
  latest.rows = step_.drafting.rows;
  latest.tokens = step_.drafting.tokens;
  latest.layouts = step_.layouts(step_.drafting, {});
  latest.activations = &memory_.activations;
  if (latest.lane != nullptr) latest.lane->resize(most_rows);
  for (size_t lane = 0; lane < accepted.size(); ++lane)
    model_.carry(stream_, accepted[lane], args_.batches[lane].last_rows, latest);

  for (int depth = 1; depth <= config.drafts; ++depth) {
    speculate(Phase::kDraft, depth);
    if (depth > 1) enqueue_layers(stream_, model_, {&latest, 1}, {config.layers + depth - 1, 1});
    sampler_.for_each_slice(
        stream_, model_, {latest, latest.rows, step_.drafting.sample_sources, true},
        [&](Range slice) { sampler_.sample(stream_, slice, step_.drafting.samples, memory_.outcomes); });
  }
}

}  // namespace baleen
