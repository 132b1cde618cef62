#pragma once

#include <functional>

#include "model/model.h"

namespace baleen {

// The device memory in which logits become tokens, a slice of rows at a time.
struct Sampler {
  // The most biases that a draw may carry.
  static constexpr size_t kBiasesPerDraw = 1280;

  static size_t bias_capacity(const StepPlan& plan) { return kBiasesPerDraw * plan.max_running; }
  static size_t mask_capacity(const StepPlan& plan) {
    return static_cast<size_t>(ceil_div(plan.exchange.vocabulary, 32)) * plan.max_running;
  }
  static size_t token_slots(const StepPlan& plan) {
    return static_cast<size_t>(1 + plan.drafts) * plan.max_running;
  }

  // A micro-batch's samples, and which of its final states each takes.
  struct Job {
    const MicroBatch& batch;
    int samples;
    const int32_t* sources;
    bool in_row_order;
  };

  Sampler(Arena& arena, const Sizing& sizing, const ModelConfig& config, const StepPlan& plan);

  // Makes the logits of each slice of the samples in turn, for `use` to sample.
  void for_each_slice(Stream& stream, const Model& model, const Job& job,
                      const std::function<void(Range)>& use) const;
  // `rows` and `outcomes` are those of all the samples.
  void sample(Stream& stream, Range slice, const SampleRow* rows, SampleOutcome* outcomes) const;

  float logit_scale;
  Matrix logits;
  Scratch scratch;
  TokenBias* biases;
  uint32_t* masks;
  uint32_t* penalty_counts;
  TokenId* latest_tokens;  // as SpeculateArgs has them
};

}  // namespace baleen
