#include "backend/cuda/attention/attention.h"
#include "backend/cuda/attention/indexer.h"
#include "backend/cuda/attention/prefill.h"
#include "backend/cuda/kernel_set.h"
#include "backend/cuda/products/linear.h"
#include "backend/cuda/products/mlp.h"
#include "backend/cuda/runtime/ceilings.h"
#include "backend/cuda/sampling/sampling.h"

namespace baleen::cuda {

const KernelSet& hopper_kernels() {
  static constexpr KernelSet kSet = {.linear = linear,
                                     .mlp = mlp,
                                     .experts = experts,
                                     .pack_latent = pack_latent,
                                     .latent_attention = latent_attention,
                                     .sample = sample,
                                     .decode_latent = attention::decode_latent,
                                     .decode_grouped = attention::decode_grouped,
                                     .prefill_from_cache = attention::prefill_grouped,
                                     .prefill_from_window = attention::prefill_grouped,
                                     .score_keys = attention::score_keys,
                                     .exercise = exercise_wgmma};
  return kSet;
}

}  // namespace baleen::cuda
