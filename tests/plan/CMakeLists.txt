baleen_test(plan
  SOURCES allocation_test.cpp experts_test.cpp plan_test.cpp published_test.cpp share_test.cpp
  LINKS baleen_cuda_sizes baleen_engine baleen_test_checkpoints baleen_test_support)
