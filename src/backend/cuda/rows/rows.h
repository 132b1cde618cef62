#pragma once

// The operations of Stream that go through each row once.

#include "backend/cuda/runtime/queue.h"
#include "ops/mixing.h"
#include "ops/moe.h"

namespace baleen::cuda {

void embed(Queue& queue, const EmbedArgs& args);
// Rows may have any width and any alignment.
void gather(Queue& queue, const GatherArgs& args);

void add_bias(Queue& queue, const BiasArgs& args);
void mix(Queue& queue, const MixArgs& args);

void norm(Queue& queue, const NormArgs& args);
void quantize(Queue& queue, const Operand& operand);
// Only the first `*rows`, a number on the device that is unlikely to be over `likely_rows`.
void quantize_first(Queue& queue, const Operand& operand, const int32_t* rows, int likely_rows);

// Row i of `out` gets the int8 codes and the one scale of row sources[i] of `values`.
struct Int8Rows {
  Matrix values;
  const int32_t* sources = nullptr;  // or null, for row i
  const int32_t* count = nullptr;    // of rows, or null for all of `out`
  Operand out;
};
// The next kernel starts only when those before this one have ended.
void quantize_to_int8(Queue& queue, const Int8Rows& args, int likely_rows);

void route(Queue& queue, const RouteArgs& args);
void combine(Queue& queue, const CombineArgs& args);

}  // namespace baleen::cuda
