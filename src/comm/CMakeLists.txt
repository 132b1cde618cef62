find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(ucx REQUIRED)
baleen_library(comm
  SOURCES connection.cpp door.cpp freight.cpp local_network.cpp mailroom.cpp meeting.cpp port.cpp proof.cpp
    socket.cpp tcp_call.cpp terms.cpp ucx.cpp ucx_network.cpp
  PUBLIC baleen_core PRIVATE OpenSSL::Crypto ucx::ucp ucx::ucs)
