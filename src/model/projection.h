#pragma once

#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "model/blocks.h"

namespace baleen {

// A tensor, or the part of it that a rank multiplies by.
struct WeightPart {
  std::string name;
  std::optional<Range> rows;
  std::optional<Range> cols;
};

// The channels of some heads.
constexpr Range channels_of(Range heads, int head_size) {
  return {heads.first * head_size, heads.count * head_size};
}

// Weights that share an input, with their outputs side by side. They become one product wherever their
// storage allows.
class Projection {
 public:
  Projection(WeightLoader& loader, std::initializer_list<WeightPart> parts);

  int width() const { return width_; }
  size_t scratch_bytes(const Backend& backend, int rows) const;
  void apply(const BlockCall& call, const Operand& input, const Matrix& out) const;

 private:
  std::vector<std::unique_ptr<PackedMatrix>> parts_;
  int width_ = 0;
};

}  // namespace baleen
