#pragma once

#include <span>

#include "runtime/sampler.h"
#include "runtime/step_buffer.h"

namespace baleen {

// What multi-token prediction adds to one pass, in the order of its calls. The draft layer goes over all rows
// that have been accepted, which fills its cache and gives each request's first draft. Every further draft
// takes it over one more row a request.
class Drafter {
 public:
  // What lasts from pass to pass.
  struct Memory {
    // It shares the scratch of the first lane.
    Memory(Arena& arena, const Sizing& sizing, const Share& share, const StepPlan& plan,
           const Activations& first_lane);

    Activations activations;
    SampleRow* turns;  // for each of a step's samples, the draw whose turn it is
    SampleOutcome* outcomes;
    int32_t* last_rows;
    int32_t* accepted;
    int seats;
  };

  // `outcomes` are for the lanes' rows, one lane after the other.
  Drafter(Stream& stream, const Model& model, const Sampler& sampler, const Memory& memory,
          const StepBuffer& step, SampleOutcome* outcomes);

  void place_rows();
  // While the slice's logits are at hand.
  void draw(int lane, Range slice);
  // It overwrites the final states. `most_rows` is the most that any group has in the step.
  void draft(std::span<const MicroBatch> batches, int most_rows);

 private:
  void speculate(SpeculateArgs::Phase phase, int depth = 0);

  Stream& stream_;
  const Model& model_;
  const Sampler& sampler_;
  const Memory& memory_;
  const StepBuffer& step_;
  SpeculateArgs args_;
};

}  // namespace baleen
