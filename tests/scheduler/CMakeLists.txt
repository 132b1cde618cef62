find_package(rapidcheck REQUIRED)
baleen_test(scheduler SOURCES scheduler_test.cpp LINKS baleen_scheduler rapidcheck)
