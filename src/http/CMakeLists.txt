find_path(BOOST_INCLUDE_DIR boost/beast.hpp REQUIRED)
baleen_library(http SOURCES client.cpp connection.cpp message.cpp reply.cpp server.cpp url.cpp PUBLIC baleen_core)
target_include_directories(baleen_http SYSTEM PRIVATE ${BOOST_INCLUDE_DIR})
