#pragma once

#include <span>

#include "backend/cpu/context.h"

namespace baleen::cpu {

// out = input * weight^T, on some of their rows.
struct Product {
  StripMatrix weight;
  Operand input;
  Matrix out;
  int rows = 0;
  const int32_t* input_rows = nullptr;  // [rows], or null for the first rows in order
  const int32_t* out_rows = nullptr;    // likewise
  bool gated = false;                   // the weight is a gate_up, and out takes silu(gate) * up
};

// Shares all the products among the threads in one hand-off. There is a workspace for each thread.
void run_products(const Context& context, std::span<const Product> products, TileWorkspace* workspaces);

}  // namespace baleen::cpu
