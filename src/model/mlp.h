#pragma once

#include <memory>
#include <string>

#include "model/blocks.h"

namespace baleen {

// A member's slice of an MLP that all of its group's rows go through.
class GroupMlp {
 public:
  GroupMlp(const BuildContext& context, const std::string& prefix, const MlpNames& names = kLlamaMlpNames);

  // This member's term of the output, whose rows must be contiguous.
  void apply(const BlockCall& call, const Matrix& out) const;

 private:
  Gating gating_;
  std::unique_ptr<PackedMlps> weights_;  // null where the MLP is too narrow to reach this member
};

}  // namespace baleen
