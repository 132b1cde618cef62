#pragma once

// The kernels that latent attention runs around decode.h and prefill.h.

#include "backend/cuda/attention/decode.h"
#include "backend/cuda/products/weights.h"

namespace baleen::cuda::attention {

// Stores every row in the cache, and rotates the queries of prompt rows in place. The queries of generated
// rows go to `absorbed`, [generated rows, heads * 576]: multiplied by the key rows of kv_b_proj, then
// rotated.
void prepare_latent(Queue& queue, const LatentAttentionArgs& args, const TiledWeights& weights,
                    Rows absorbed);

// Merges the splits of `rows`, and multiplies them by the value rows of kv_b_proj. `out` is the whole step's.
void project_latent(Queue& queue, const DecodeRows& rows, const Partials& partials,
                    const TiledWeights& weights, Rows out);

}  // namespace baleen::cuda::attention
