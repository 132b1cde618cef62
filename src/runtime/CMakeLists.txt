baleen_library(runtime
  SOURCES drafter.cpp layers.cpp runner.cpp sampler.cpp step_buffer.cpp
  PUBLIC baleen_exchange baleen_model baleen_plan)
