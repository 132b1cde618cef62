find_path(BOOST_INCLUDE_DIR boost/beast.hpp REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS SSL)
baleen_library(http
  SOURCES client.cpp connection.cpp message.cpp reply.cpp server.cpp tls.cpp url.cpp wire.cpp
  PUBLIC baleen_core PRIVATE OpenSSL::SSL)
target_include_directories(baleen_http SYSTEM PRIVATE ${BOOST_INCLUDE_DIR})
