baleen_library(request SOURCES complete.cpp validate.cpp PUBLIC baleen_core)
