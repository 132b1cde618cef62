baleen_test(plan SOURCES plan_test.cpp LINKS baleen_plan baleen_exchange baleen_test_checkpoints)
