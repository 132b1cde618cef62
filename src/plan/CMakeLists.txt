baleen_library(plan
  SOURCES description.cpp layout_rules.cpp memory_plan.cpp step_plan.cpp
  PUBLIC baleen_ops baleen_checkpoint)
