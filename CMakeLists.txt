cmake_minimum_required(VERSION 3.25)
project(baleen VERSION 0.1.0 LANGUAGES CXX)

option(BALEEN_CUDA "Build the CUDA back end (sm_90a)" OFF)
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
