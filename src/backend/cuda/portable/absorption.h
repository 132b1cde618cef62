#pragma once

// The kernels that latent attention runs around decoding and prefill.

#include "backend/cuda/attention/decode.h"
#include "backend/cuda/products/weights.h"

namespace baleen::cuda::portable {

// The queries of `rows` go to `absorbed`, [rows.count, heads * 576]: multiplied by the key rows of kv_b_proj,
// then rotated. If `rows` starts the step, every row is also stored in the cache, and the queries that are
// for the expanded form are rotated in place.
void store_and_absorb(Queue& queue, const LatentAttentionArgs& args, const TiledWeights& weights, Range rows,
                      attention::Rows absorbed);

// Merges the splits of `rows`, and multiplies them by the value rows of kv_b_proj. `out` is the whole step's.
void merge_and_project(Queue& queue, const attention::DecodeRows& rows, const attention::Partials& partials,
                       const TiledWeights& weights, attention::Rows out);

}  // namespace baleen::cuda::portable
