if(NOT BALEEN_CUDA)
  return()
endif()

baleen_test(cuda
  SOURCES device_test.cpp graph_test.cpp link_test.cpp strips_test.cpp tiling_test.cpp true_size_test.cpp
  LINKS baleen_cuda baleen_engine baleen_test_support CUDA::cudart_static)
list(JOIN BALEEN_CUDA_TARGETS "," targets)
set_property(SOURCE device_test.cpp PROPERTY COMPILE_DEFINITIONS BALEEN_CUDA_TARGETS=${targets})
