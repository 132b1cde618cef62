#include "runtime/sampler.h"

namespace baleen {

Sampler::Sampler(Arena& arena, const Sizing& sizing, const ModelConfig& config, const StepPlan& plan)
    : logit_scale(config.logit_scale),
      logits(arena.matrix(DType::kF32, plan.logit_rows, config.vocabulary)),
      scratch(arena.bytes(sizing.sample_scratch_bytes(config.vocabulary, plan.logit_rows))),
      biases(arena.take<TokenBias>(bias_capacity(plan))),
      masks(arena.take<uint32_t>(mask_capacity(plan))),
      penalty_counts(arena.take<uint32_t>(static_cast<size_t>(plan.max_running) * config.vocabulary)),
      latest_tokens(arena.take<TokenId>(token_slots(plan))) {}

void Sampler::for_each_slice(Stream& stream, const Model& model, const Job& job,
                             const std::function<void(Range)>& use) const {
  for (int first = 0; first < job.samples; first += logits.rows) {
    const Range slice{first, std::min(logits.rows, job.samples - first)};
    model.logits(stream, job.batch, job.in_row_order && first == 0 ? nullptr : job.sources + first,
                 logits.slice_rows(0, slice.count));
    use(slice);
  }
}

void Sampler::sample(Stream& stream, Range slice, const SampleRow* rows, SampleOutcome* outcomes) const {
  stream.sample({.logits = logits.slice_rows(0, slice.count),
                 .logit_scale = logit_scale,
                 .rows = rows + slice.first,
                 .biases = biases,
                 .masks = masks,
                 .penalty_counts = penalty_counts,
                 .latest_tokens = latest_tokens,
                 .outcomes = outcomes + slice.first,
                 .scratch = scratch});
}

}  // namespace baleen
