baleen_test(cpu
  SOURCES backend_test.cpp host_test.cpp thread_pool_test.cpp
  LINKS baleen_cpu baleen_test_checkpoints baleen_test_support)
