#pragma once

#include <cuda.h>

#include <cstddef>
#include <cstdint>
#include <initializer_list>

#include "core/matrix.h"

namespace baleen::cuda {

struct TensorAxis {
  uint64_t size = 0;
  uint64_t stride_bytes = 0;  // a multiple of 16; ignored for the innermost axis
  uint32_t box = 1;           // how many elements one copy moves, at most 256
};

// Describes device memory to the copy engine, innermost axis first. Reads outside it give zeros, and writes
// outside it are dropped. Pass it to a kernel inside a `const __grid_constant__` parameter.
CUtensorMap make_tensor_map(const void* data, DType dtype, std::initializer_list<TensorAxis> axes,
                            CUtensorMapSwizzle swizzle = CU_TENSOR_MAP_SWIZZLE_128B);

// Boxes of `box_rows` rows by 128 bytes, swizzled as wgmma reads them.
CUtensorMap make_tensor_map(const Matrix& matrix, int box_rows);

}  // namespace baleen::cuda
