baleen_library(runtime
  SOURCES layers.cpp runner.cpp step_buffer.cpp
  PUBLIC baleen_exchange baleen_model baleen_plan)
