#pragma once

#include <vector>

#include "ops/arena.h"
#include "plan/plan.h"

namespace baleen {

// A model's working memory for one micro-batch of up to `rows`. It follows from shapes alone, so a plan lays
// it out with no model at hand. Only models look inside, but at `final_states`.
struct Activations {
  // With a `sibling`, which has no fewer rows, the two share the operations' scratch. That never holds
  // anything from one call to the next, so their micro-batches may alternate on one stream.
  Activations(Arena& arena, const Sizing& sizing, const Share& share, const StepPlan& steps, int rows,
              const Activations* sibling);

  Matrix residual;
  // Where a pass starts. With several streams it is apart from them, and then takes each mixture of them.
  Matrix entry;
  float* mixtures = nullptr;
  Operand normed;
  // The values of `normed`, where a pass leaves its final hidden states, and then rows for those that other
  // servers have given.
  Matrix final_states;
  Matrix branch;                 // a block's output, which the next norm adds to the residual stream
  Matrix selected;               // the final hidden states whose logits are wanted
  Matrix own_logits;             // this member's slice of them, in a group of several
  std::vector<ExpertId*> picks;  // for each layer
  // Blocks run one after another, so they all share these two.
  std::byte* temporaries = nullptr;
  Scratch scratch;
  size_t scratch_bytes = 0;  // known without a buffer, too
};

}  // namespace baleen
