if(NOT BALEEN_CUDA)
  return()
endif()

baleen_test(cuda_attention
  SOURCES boundaries_test.cpp graph_test.cpp passes_test.cpp sampling_test.cpp ../ops/attention_script.cpp
  LINKS baleen_cuda baleen_test_support)

add_executable(attention_bench attention_bench.cpp)
target_link_libraries(attention_bench PRIVATE baleen_cuda baleen_test_support)
