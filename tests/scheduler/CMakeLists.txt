find_package(rapidcheck REQUIRED)
baleen_test(scheduler SOURCES plan_test.cpp scheduler_test.cpp LINKS baleen_scheduler rapidcheck)
