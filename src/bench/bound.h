#pragma once

// The least that a step must read and compute, worked out from the config alone.

#include "checkpoint/config.h"
#include "ops/backend.h"

namespace baleen {

struct Cost {
  double bytes = 0;
  double flops = 0;
  double fp8_flops = 0;  // the part of `flops` whose weights have 8 bits; int8 is taken to be as fast as FP8

  // Reading and computing can overlap, so the bound is the longer of the two.
  double read_seconds(const Ceilings& ceilings) const { return bytes / ceilings.read_bytes_per_second; }
  double compute_seconds(const Ceilings& ceilings, DType activations) const {
    const double fast = is_quantized(activations) ? fp8_flops : 0;
    return fast / ceilings.fp8_flops + (flops - fast) / ceilings.bf16_flops;
  }
};

// `distinct_experts` is the mean number read in an MoE layer. Every weight that is needed is counted once,
// and attention in whichever form is cheaper: expanded for a prompt, of which only the last row has logits,
// and absorbed for decoding.
Cost prefill_cost(const ModelConfig& config, int tokens, double distinct_experts);
Cost decode_cost(const ModelConfig& config, DType cache, int batch, double context, double distinct_experts);

}  // namespace baleen
