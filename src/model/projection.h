#pragma once

#include <initializer_list>
#include <memory>
#include <string>
#include <vector>

#include "model/blocks.h"

namespace baleen {

// Weights that share an input, with their outputs side by side. They become one product wherever their
// storage allows.
class Projection {
 public:
  Projection(WeightLoader& loader, std::initializer_list<std::string> names);

  int width() const { return width_; }
  size_t scratch_bytes(const Backend& backend, int rows) const;
  void apply(const BlockCall& call, const Operand& input, const Matrix& out) const;

 private:
  std::vector<std::unique_ptr<PackedMatrix>> parts_;
  int width_ = 0;
};

}  // namespace baleen
