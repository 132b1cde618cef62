baleen_library(scheduler SOURCES hand_offs.cpp scheduler.cpp PUBLIC baleen_cache baleen_plan baleen_request)
