baleen_test(bench
  SOURCES exchange_bench_test.cpp experts_bench_test.cpp
  LINKS baleen_exchange_bench baleen_experts_bench baleen_test_support)
