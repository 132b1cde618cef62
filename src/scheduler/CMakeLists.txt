baleen_library(scheduler SOURCES scheduler.cpp PUBLIC baleen_cache baleen_plan baleen_request)
