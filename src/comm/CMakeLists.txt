find_package(ucx REQUIRED)
baleen_library(comm
  SOURCES local_network.cpp mailroom.cpp meeting.cpp socket.cpp ucx.cpp ucx_network.cpp
  PUBLIC baleen_core PRIVATE ucx::ucp ucx::ucs)
