baleen_library(comm SOURCES local_network.cpp mailroom.cpp PUBLIC baleen_core)
