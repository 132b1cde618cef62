#pragma once

// The members of portable_kernels(). docs/portable-kernels.md describes them.

#include "backend/cuda/kernel_set.h"

namespace baleen::cuda::portable {

void linear(Queue& queue, const LinearArgs& args);
void mlp(Queue& queue, const MlpArgs& args);
void experts(Queue& queue, const ExpertsArgs& args, bool after_mlp);
std::unique_ptr<PackedLatent> pack_latent(Packer& packer, const LatentShape& shape,
                                          const WeightSource& up_projection);
void latent_attention(Queue& queue, const LatentAttentionArgs& args);
void sample(Queue& queue, const SampleArgs& args);

void decode_latent(Queue& queue, const attention::DecodeArgs& args);
void decode_grouped(Queue& queue, const attention::DecodeArgs& args);
void prefill_latent(Queue& queue, const attention::PrefillArgs& args, const attention::Window& window,
                    const attention::Pass& pass);
void prefill_from_cache(Queue& queue, const attention::PrefillArgs& args, const GroupedShape& shape,
                        const attention::Cache& cache, const attention::Pass& pass);
void prefill_from_window(Queue& queue, const attention::PrefillArgs& args, const GroupedShape& shape,
                         const attention::Window& window, const attention::Pass& pass);
void score_keys(Queue& queue, const SelectArgs& args, const attention::DecodeRows& rows,
                const attention::Scores& scores);

double exercise(Queue& queue, bool fp8, uint32_t* sink);

}  // namespace baleen::cuda::portable
