baleen_test(bench
  SOURCES exchange_bench_test.cpp experts_bench_test.cpp kernels_bench_test.cpp profile_test.cpp
  LINKS baleen_exchange_bench baleen_experts_bench baleen_kernels_bench baleen_profile baleen_test_checkpoints
        baleen_test_support)
