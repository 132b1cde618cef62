#pragma once

#include <span>

#include "backend/cpu/context.h"
#include "backend/cpu/memory.h"

namespace baleen::cpu {

// out = input * weight^T, on some of their rows.
struct Product {
  StripMatrix weight;
  Operand input;
  Matrix out;
  int rows = 0;
  const int32_t* input_rows = nullptr;  // [rows], or null for the first rows in order
  const int32_t* out_rows = nullptr;    // likewise
  const Gating* gating = nullptr;       // where the weight is a gate_up, whose halves it joins
  const float* bias = nullptr;          // for each row of the weight
};

// Room for the int8 form of some rows. It has no values, and each row of its scales is an Int8Row.
Operand take_int8_operand(Arena& arena, int rows, int cols);
// Fills all the rows of `out`, from the listed rows of `values`, or without a list from the first.
void quantize_int8(const Context& context, const Matrix& values, const int32_t* rows, const Operand& out);

// Shares all the products among the threads in one hand-off. There is a workspace for each thread.
void run_products(const Context& context, std::span<const Product> products, TileWorkspace* workspaces);

}  // namespace baleen::cpu
