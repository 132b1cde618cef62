#include "model/projection.h"

namespace baleen {

int Projection::width() const {
  int width = 0;
  for (const auto& part : parts_) width += part->shape.rows;
  return width;
}

void Projection::apply(const BlockCall& call, const Operand& input, const Matrix& out) const {
  int column = 0;
  for (const auto& part : parts_) {
    call.stream.linear({.input = input,
                        .weight = part.get(),
                        .out = out.slice_cols(column, part->shape.rows),
                        .scratch = call.scratch});
    column += part->shape.rows;
  }
}

void Projection::apply_by_blocks(const BlockCall& call, const Operand& input, const Matrix& out) const {
  for (int block = 0; block < std::ssize(parts_); ++block) {
    const WeightShape& shape = parts_[block]->shape;
    call.stream.linear({.input = input.slice_cols(block * shape.cols, shape.cols),
                        .weight = parts_[block].get(),
                        .out = out.slice_cols(block * shape.rows, shape.rows),
                        .scratch = call.scratch});
  }
}

}  // namespace baleen
