#pragma once

// The attention operations of Stream and Backend. docs/cuda-attention.md describes the kernels.

#include <memory>

#include "backend/cuda/kernel_set.h"
#include "backend/cuda/products/packer.h"
#include "backend/cuda/runtime/queue.h"
#include "backend/cuda/sizes/attention.h"
#include "ops/sparse_attention.h"

namespace baleen::cuda {

std::unique_ptr<PackedLatent> pack_latent(Packer& packer, const LatentShape& shape,
                                          const WeightSource& up_projection);

void latent_attention(Queue& queue, const LatentAttentionArgs& args);
void grouped_attention(Queue& queue, const GroupedAttentionArgs& args, const KernelSet& kernels);

// The next kernel starts only when those before this one have ended.
void prepare_heads(Queue& queue, const HeadsArgs& args);
void pool(Queue& queue, const PoolArgs& args);
void select_keys(Queue& queue, const SelectArgs& args, const KernelSet& kernels);
void compressed_attention(Queue& queue, const CompressedAttentionArgs& args, const KernelSet& kernels);

}  // namespace baleen::cuda
