baleen_library(plan SOURCES memory_plan.cpp step_plan.cpp PUBLIC baleen_ops baleen_checkpoint)
