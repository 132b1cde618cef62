cmake_minimum_required(VERSION 3.25)
project(baleen VERSION 0.1.0 LANGUAGES CXX)

option(BALEEN_CUDA "Build the GPU back end for NVIDIA" OFF)
set(BALEEN_CUDA_TARGETS 90 CACHE STRING "Compute capabilities to build for: 90, and any of 80, 100 and 120")
option(BALEEN_HIP "Build the GPU back end for AMD's gfx942 instead" OFF)
option(BALEEN_EMULATE_HIP "Run the tests' GPU cases on an emulated gfx942" OFF)
option(BALEEN_WARN_OF_SPILLS "Warn of CUDA kernels that spill registers, which depends on the compiler" OFF)
option(BALEEN_TESTS "Build the tests" ON)
option(BALEEN_SANITIZE "Build with ASan and UBSan, and build the fuzzers (needs clang)" OFF)
option(BALEEN_SANITIZE_THREADS "Build with TSan" OFF)

include(cmake/settings.cmake)
include(cmake/targets.cmake)

# Every folder with a CMakeLists.txt is a target, and its links say what it may use.
baleen_add_folders(src src/backend)
include(cmake/package.cmake)
if(BALEEN_TESTS)
  enable_testing()
  find_package(GTest REQUIRED)
  include(GoogleTest)
  baleen_add_folders(tests)
endif()
