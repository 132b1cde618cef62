baleen_library(runtime SOURCES runner.cpp step_buffer.cpp PUBLIC baleen_model baleen_plan)
