#pragma once

// The quantising before an MLP's products, in either kernel set.

#include "backend/cuda/rows/rows.h"

namespace baleen::cuda {

// `input`, or for int8 weights its codes, which are made in `room`.
inline Operand prepare_input(Queue& queue, DType weights, const Operand& input, const Operand& room) {
  if (weights != DType::kInt8) return input;
  const Operand codes = room.slice_rows(0, input.values.rows);
  quantize_to_int8(queue, {.values = input.values, .out = codes}, input.values.rows);
  return codes;
}

// Makes the codes of the gating's result, if it has room for any. `rows` is null for all of them.
inline void quantize_inner(Queue& queue, const Operand& inner, const int32_t* rows, int likely_rows) {
  if (!inner.quantized()) return;
  if (inner.codes.dtype == DType::kFp8) return quantize_first(queue, inner, rows, likely_rows);
  quantize_to_int8(queue, {.values = inner.values, .count = rows, .out = inner}, likely_rows);
}

}  // namespace baleen::cuda
