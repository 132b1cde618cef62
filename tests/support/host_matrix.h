#pragma once

#include <cstddef>
#include <vector>

#include "core/dtype.h"

namespace baleen::test {

// Numbers on the host, whatever dtype they have on a device.
struct HostMatrix {
  int rows = 0;
  int cols = 0;
  std::vector<float> values;

  HostMatrix() = default;
  HostMatrix(int row_count, int col_count, float value = 0.0F);

  float* row(int index) { return values.data() + static_cast<size_t>(index) * cols; }
  const float* row(int index) const { return values.data() + static_cast<size_t>(index) * cols; }
  float& at(int r, int c) { return row(r)[c]; }
  float at(int r, int c) const { return row(r)[c]; }

  void fill_row(int index, float value);
  void append_rows(const HostMatrix& lower);
  HostMatrix slice_rows(int first, int count) const;
  HostMatrix slice_cols(int first, int count) const;
  HostMatrix rounded_to(DType dtype) const;
};

HostMatrix side_by_side(const HostMatrix& left, const HostMatrix& right);

// The FP8 form of an Operand, by its definition.
struct Quantized {
  HostMatrix codes;
  HostMatrix scales;
};
Quantized quantize(const HostMatrix& values);

}  // namespace baleen::test
