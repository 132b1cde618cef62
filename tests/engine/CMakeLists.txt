baleen_library(test_engine
  SOURCES lagging_backend.cpp requests.cpp
  PUBLIC baleen_engine baleen_test_checkpoints baleen_test_support)

baleen_test(engine
  SOURCES bench_test.cpp engine_test.cpp rebalancing_test.cpp same_bits_test.cpp steps_test.cpp
  LINKS baleen_bench baleen_test_engine)
