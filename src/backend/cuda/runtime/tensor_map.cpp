#include "backend/cuda/runtime/tensor_map.h"

#include <array>

#include "backend/cuda/runtime/driver.h"
#include "core/error.h"

namespace baleen::cuda {
namespace {

CUtensorMapDataType element_type(DType dtype) {
  switch (dtype) {
    case DType::kF32:
      return CU_TENSOR_MAP_DATA_TYPE_FLOAT32;
    case DType::kBf16:
      return CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
    case DType::kF16:
      return CU_TENSOR_MAP_DATA_TYPE_FLOAT16;
    default:
      return CU_TENSOR_MAP_DATA_TYPE_UINT8;
  }
}

}  // namespace

CUtensorMap make_tensor_map(const void* data, DType dtype, std::initializer_list<TensorAxis> axes,
                            CUtensorMapSwizzle swizzle) {
  static const auto encode = BALEEN_DRIVER_FUNCTION(cuTensorMapEncodeTiled);
  constexpr size_t kMaxAxes = 5;
  require(axes.size() >= 2 && axes.size() <= kMaxAxes, "a tensor map has 2 to 5 axes, not {}", axes.size());

  std::array<cuuint64_t, kMaxAxes> sizes{}, strides{};
  std::array<cuuint32_t, kMaxAxes> box{}, steps{};
  cuuint32_t rank = 0;
  for (const TensorAxis& axis : axes) {
    sizes[rank] = axis.size;
    strides[rank] = axis.stride_bytes;
    box[rank] = axis.box;
    steps[rank++] = 1;
  }
  CUtensorMap map;
  const CUresult result =
      encode(&map, element_type(dtype), rank, const_cast<void*>(data), sizes.data(), strides.data() + 1,
             box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
             CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  require(result == CUDA_SUCCESS,
          "the copy engine cannot address {} [{}, {}] at {} with rows {} bytes apart, in boxes of [{}, {}] "
          "(driver error {}); rows must start on 16-byte boundaries",
          name_of(dtype), sizes[1], sizes[0], data, strides[1], box[1], box[0], static_cast<int>(result));
  return map;
}

CUtensorMap make_tensor_map(const Matrix& matrix, int box_rows) {
  const size_t element_bytes = size_of(matrix.dtype);
  return make_tensor_map(
      matrix.data, matrix.dtype,
      {{static_cast<uint64_t>(matrix.cols), element_bytes, static_cast<uint32_t>(128 / element_bytes)},
       {static_cast<uint64_t>(matrix.rows), matrix.stride * element_bytes, static_cast<uint32_t>(box_rows)}});
}

}  // namespace baleen::cuda
