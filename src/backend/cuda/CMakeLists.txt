add_subdirectory(sizes)
if(NOT BALEEN_CUDA)
  return()
endif()

find_path(CUTLASS_INCLUDE_DIR cute/arch/mma_sm90_gmma.hpp REQUIRED)

baleen_library(cuda
  SOURCES
    arguments.cpp backend.cpp stream.cpp
    link/link.cpp link/nccl.cpp
    products/grouping.cu products/mlp.cpp products/narrow.cu products/narrow_strips.cu products/packer.cpp
    products/place_rows.cu products/product.cpp products/wide.cu products/wide_fp8.cu
    rows/bias.cu rows/combine.cu rows/int8.cu rows/lookup.cu rows/mix.cu rows/norm.cu rows/route.cu
    rows/upkeep.cu
    runtime/ceilings.cu runtime/device.cpp runtime/driver.cpp runtime/memory.cpp runtime/partition.cpp
    runtime/pinned_memory.cpp runtime/queue.cpp runtime/status.cpp runtime/tensor_map.cpp
  PUBLIC baleen_cuda_sizes baleen_ops
  PRIVATE baleen_turns CUDA::cudart_static ${CMAKE_DL_LIBS})
target_compile_definitions(baleen_cuda PUBLIC BALEEN_HAS_CUDA)
target_include_directories(baleen_cuda SYSTEM PRIVATE ${CUTLASS_INCLUDE_DIR})
# As on the host, a multiply and an add are fused only where the source says so.
target_compile_options(baleen_cuda PRIVATE
  "$<$<COMPILE_LANGUAGE:CUDA>:--fmad=false;--expt-relaxed-constexpr;-Xcompiler=-Wall,-Wextra,-Wno-missing-field-initializers>")

include(attention/sources.cmake OPTIONAL)
include(exchange/sources.cmake)
include(sampling/sources.cmake OPTIONAL)
