# The three kinds of target (libraries, test programs and fuzzers), and files that are built into one.

function(baleen_add_folders)
  foreach(parent IN LISTS ARGN)
    file(GLOB lists CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${parent}/*/CMakeLists.txt)
    foreach(list IN LISTS lists)
      cmake_path(GET list PARENT_PATH folder)
      add_subdirectory(${folder})
    endforeach()
  endforeach()
endfunction()

# baleen_library(NAME SOURCES ... [PUBLIC ...] [PRIVATE ...] [FUZZED]) makes baleen_NAME. FUZZED adds the coverage
# counters that guide a fuzzer to the sanitizer build.
function(baleen_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "FUZZED" "" "SOURCES;PUBLIC;PRIVATE")
  add_library(baleen_${name} STATIC ${arg_SOURCES})
  target_include_directories(baleen_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(baleen_${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
  if(BALEEN_SANITIZE AND arg_FUZZED)
    target_compile_options(baleen_${name} PRIVATE -fsanitize=fuzzer-no-link)
  endif()
endfunction()

# baleen_test(NAME SOURCES ... LINKS ...) makes NAME_test. Tests run from the project's root and name their data
# relative to it. Their own code is not optimised, which more than halves its build time.
function(baleen_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LINKS")
  add_executable(${name}_test ${arg_SOURCES})
  target_include_directories(${name}_test PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_compile_options(${name}_test PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O0>)
  target_link_libraries(${name}_test PRIVATE ${arg_LINKS} GTest::gmock_main)
  # UCX takes a third of a second to hook mmap in each process. The tests of the network still have it do so.
  set(properties TIMEOUT 600)
  if(NOT name MATCHES "^(comm|e2e)$")
    list(APPEND properties ENVIRONMENT UCX_MEM_MMAP_HOOK_MODE=none)
  endif()
  gtest_discover_tests(${name}_test
    DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} PROPERTIES ${properties})
endfunction()

# baleen_fuzzer(NAME SOURCES ... LINKS ...) makes NAME_fuzzer, whose seeds are in tests/fuzz/corpus/NAME. Outside
# the sanitizer build it is compiled but not linked, so that warnings and clang-tidy still cover it.
function(baleen_fuzzer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LINKS")
  if(BALEEN_SANITIZE)
    add_executable(${name}_fuzzer ${arg_SOURCES})
    target_compile_options(${name}_fuzzer PRIVATE -fsanitize=fuzzer)
    target_link_options(${name}_fuzzer PRIVATE -fsanitize=fuzzer)
  else()
    add_library(${name}_fuzzer OBJECT ${arg_SOURCES})
    target_compile_options(${name}_fuzzer PRIVATE -O0)
  endif()
  target_link_libraries(${name}_fuzzer PRIVATE ${arg_LINKS})
endfunction()

# baleen_embed(TARGET FILE CONSTANT) lets TARGET include "embedded/NAME.h", after FILE's name, in which CONSTANT is FILE's text.
function(baleen_embed target file constant)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  file(READ ${file} text)
  cmake_path(GET file FILENAME name)
  file(CONFIGURE OUTPUT embedded/${name}.h @ONLY CONTENT
    "#pragma once\n#include <string_view>\ninline constexpr std::string_view @constant@ = R\"embedded(@text@)embedded\";\n")
  target_include_directories(${target} SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
endfunction()
