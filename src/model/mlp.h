#pragma once

#include <memory>
#include <string>

#include "model/blocks.h"

namespace baleen {

// Slice `index` of `slices` of an MLP's width. The slices' outputs add up to the whole one's. They differ by
// at most one slicing_unit, nothing is padded, and the last may have no width at all.
Range mlp_part(const MlpSource& whole, int slices, int index);
MlpSource slice_mlp(const MlpSource& whole, Range part);

// A member's slice of an MLP that all of its group's rows go through.
class GroupMlp {
 public:
  GroupMlp(const BuildContext& context, const std::string& prefix);

  size_t scratch_bytes(const Backend& backend, int rows) const;
  // This member's term of the output, whose rows must be contiguous.
  void apply(const BlockCall& call, const Matrix& out) const;

 private:
  Gating gating_;
  std::unique_ptr<PackedMlps> weights_;  // null where the MLP is too narrow to reach this member
};

}  // namespace baleen
