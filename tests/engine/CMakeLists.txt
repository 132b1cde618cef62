baleen_test(engine
  SOURCES bench_test.cpp engine_test.cpp lagging_backend.cpp same_bits_test.cpp
  LINKS baleen_bench baleen_engine baleen_test_checkpoints baleen_test_support)
