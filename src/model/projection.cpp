#include "model/projection.h"

#include <algorithm>

namespace baleen {

Projection::Projection(WeightLoader& loader, std::initializer_list<WeightPart> parts) {
  std::vector<WeightSource> sources;
  const auto add = [&](WeightSource source) {
    width_ += source.shape.rows;
    if (!sources.empty() && can_stack(sources.back().shape, source.shape)) {
      sources.back() = stack(sources.back(), source);
    } else {
      sources.push_back(std::move(source));
    }
  };
  for (const WeightPart& part : parts) {
    WeightSource source = loader.open(part.name);
    if (part.cols) source = slice_cols(source, part.cols->first, part.cols->count);
    const Range rows = part.rows.value_or(Range{0, source.shape.rows});
    // Heads may begin inside an FP8 block. The rest of that block is then a weight of its own.
    const int cut = std::min(round_up(rows.first, source.shape.block_rows()), rows.end());
    if (cut > rows.first) add(slice_rows(source, rows.first, cut - rows.first));
    if (cut < rows.end()) add(slice_rows(source, cut, rows.end() - cut));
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
