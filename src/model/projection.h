#pragma once

#include <memory>
#include <string>
#include <vector>

#include "model/blocks.h"

namespace baleen {

// The rank's part of a weight and of those stacked under it, with their outputs side by side.
class Projection {
 public:
  Projection(WeightLoader& loader, const std::string& first) : parts_(loader.products(first)) {}

  int width() const;
  void apply(const BlockCall& call, const Operand& input, const Matrix& out) const;
  // Of Packing::kBlocks, whose inputs lie side by side too.
  void apply_by_blocks(const BlockCall& call, const Operand& input, const Matrix& out) const;

 private:
  std::vector<std::unique_ptr<PackedMatrix>> parts_;
};

}  // namespace baleen
