#include "model/projection.h"

#include <algorithm>

namespace baleen {

Projection::Projection(WeightLoader& loader, std::initializer_list<std::string> names) {
  std::vector<WeightSource> sources;
  for (const std::string& name : names) {
    WeightSource source = loader.open(name);
    width_ += source.shape.rows;
    if (!sources.empty() && can_stack(sources.back().shape, source.shape)) {
      sources.back() = stack(sources.back(), source);
    } else {
      sources.push_back(std::move(source));
    }
  }
  for (const WeightSource& source : sources) parts_.push_back(loader.matrix(source));
}

size_t Projection::scratch_bytes(const Backend& backend, int rows) const {
  size_t bytes = 0;
  for (const auto& part : parts_) bytes = std::max(bytes, backend.linear_scratch_bytes(part->shape, rows));
  return bytes;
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

}  // namespace baleen
