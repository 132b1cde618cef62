baleen_library(profile SOURCES profile.cpp stamping_stream.cpp PUBLIC baleen_ops)
