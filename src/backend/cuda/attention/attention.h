#pragma once

// The attention operations of Stream and Backend. docs/cuda-attention.md describes the kernels.

#include <cstddef>
#include <memory>

#include "backend/cuda/products/packer.h"
#include "backend/cuda/runtime/queue.h"
#include "ops/attention.h"

namespace baleen::cuda {

std::unique_ptr<PackedLatent> pack_latent(Packer& packer, const LatentShape& shape,
                                          const WeightSource& up_projection);
size_t packed_bytes(const LatentShape& shape);

size_t attention_scratch_bytes(const LatentShape& shape, const StepLimits& limits);
size_t attention_scratch_bytes(const GroupedShape& shape, const StepLimits& limits);

void latent_attention(Queue& queue, const LatentAttentionArgs& args);
void grouped_attention(Queue& queue, const GroupedAttentionArgs& args);

}  // namespace baleen::cuda
