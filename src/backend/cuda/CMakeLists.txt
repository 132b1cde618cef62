add_subdirectory(sizes)
include(sources.cmake)
if(BALEEN_HIP)
  include(amd/library.cmake)
endif()
if(NOT BALEEN_CUDA)
  return()
endif()

find_path(CUTLASS_INCLUDE_DIR cute/arch/mma_sm90_gmma.hpp REQUIRED)

# The tuned kernels.
add_library(baleen_hopper OBJECT
  hopper.cpp
  products/mlp.cpp products/narrow.cu products/narrow_strips.cu products/product.cpp products/wide.cu
  products/wide_fp8.cu
  runtime/exercise_wgmma.cu runtime/tensor_map.cpp sampling/sampling.cu)
include(attention/sources.cmake)
set_target_properties(baleen_hopper PROPERTIES CUDA_ARCHITECTURES 90a-real)
target_include_directories(baleen_hopper SYSTEM PRIVATE ${CUTLASS_INCLUDE_DIR})
target_link_libraries(baleen_hopper PRIVATE baleen_cuda_sizes CUDA::cudart_static)

baleen_library(cuda
  SOURCES ${portable_kernels} ${portable_host_sources} runtime/driver.cpp runtime/nvidia.cpp runtime/partition.cpp
          $<TARGET_OBJECTS:baleen_hopper>
  PUBLIC baleen_cuda_sizes baleen_ops
  PRIVATE baleen_turns CUDA::cudart_static ${CMAKE_DL_LIBS})
target_compile_definitions(baleen_cuda PUBLIC BALEEN_HAS_CUDA)
list(JOIN BALEEN_CUDA_TARGETS "," targets)
set_property(SOURCE runtime/nvidia.cpp PROPERTY COMPILE_DEFINITIONS BALEEN_CUDA_TARGETS=${targets})

# As on the host, a multiply and an add are fused only where the source says so.
foreach(target baleen_cuda baleen_hopper)
  target_compile_options(${target} PRIVATE
    "$<$<COMPILE_LANGUAGE:CUDA>:--fmad=false;--expt-relaxed-constexpr;-Xcompiler=-Wall,-Wextra,-Wno-missing-field-initializers>")
  if(BALEEN_WARN_OF_SPILLS)
    target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:-Xptxas=--warn-on-spills>)
  endif()
endforeach()
