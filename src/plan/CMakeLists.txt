baleen_library(plan
  SOURCES allowances.cpp description.cpp expert_plan.cpp layout_rules.cpp layouts.cpp memory_plan.cpp remedies.cpp share.cpp
          step_plan.cpp
  PUBLIC baleen_ops baleen_checkpoint baleen_placement)
