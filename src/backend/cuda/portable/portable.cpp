#include "backend/cuda/portable/portable.h"

namespace baleen::cuda {

const KernelSet& portable_kernels() {
  static constexpr KernelSet kSet = {.linear = portable::linear,
                                     .mlp = portable::mlp,
                                     .experts = portable::experts,
                                     .pack_latent = portable::pack_latent,
                                     .latent_attention = portable::latent_attention,
                                     .sample = portable::sample,
                                     .decode_latent = portable::decode_latent,
                                     .decode_grouped = portable::decode_grouped,
                                     .prefill_from_cache = portable::prefill_from_cache,
                                     .prefill_from_window = portable::prefill_from_window,
                                     .score_keys = portable::score_keys,
                                     .exercise = portable::exercise};
  return kSet;
}

}  // namespace baleen::cuda
