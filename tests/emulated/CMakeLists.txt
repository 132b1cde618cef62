# The HIP back end on an emulated gfx942: its own sources, with two headers and the runtime replaced.
if(NOT BALEEN_EMULATE_HIP)
  return()
endif()

set(folder ${PROJECT_SOURCE_DIR}/src/backend/cuda)
include(${folder}/sources.cmake)
list(TRANSFORM portable_kernels PREPEND ${folder}/)
list(TRANSFORM portable_host_sources PREPEND ${folder}/)
# clang has already warned of what it could in these.
set_source_files_properties(${portable_kernels} PROPERTIES LANGUAGE CXX
  COMPILE_OPTIONS "-include;backend/cuda/amd/language.cuh;-O1;-fno-strict-aliasing;-Wno-narrowing;-w")

baleen_library(emulated
  SOURCES ${portable_kernels} ${portable_host_sources} ${folder}/amd/runtime.cpp
          instructions.cpp machine.cpp runtime.cpp
  PUBLIC baleen_cuda_sizes baleen_ops
  PRIVATE baleen_turns ${CMAKE_DL_LIBS})
target_include_directories(baleen_emulated BEFORE PRIVATE include ${PROJECT_SOURCE_DIR}/tests)
target_compile_definitions(baleen_emulated PUBLIC BALEEN_HAS_CUDA PRIVATE BALEEN_HIP)
