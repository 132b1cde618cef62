#include "model/projection.h"

namespace baleen {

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

}  // namespace baleen
