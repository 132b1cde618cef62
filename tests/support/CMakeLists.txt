# A library, and so optimised, because the loops that make and compare test data are here.
baleen_library(test_support
  SOURCES backends.cpp compare.cpp host_matrix.cpp random.cpp ranks.cpp workbench.cpp
  PUBLIC baleen_ops GTest::gtest PRIVATE baleen_reference baleen_turns)
target_include_directories(baleen_test_support PUBLIC ${PROJECT_SOURCE_DIR}/tests)
if(TARGET baleen_cpu)
  target_link_libraries(baleen_test_support PRIVATE baleen_cpu)
  target_compile_definitions(baleen_test_support PRIVATE BALEEN_HAS_CPU)
endif()
if(BALEEN_EMULATE_HIP)
  target_link_libraries(baleen_test_support PRIVATE baleen_emulated)
elseif(TARGET baleen_cuda)
  target_link_libraries(baleen_test_support PRIVATE baleen_cuda)
endif()
