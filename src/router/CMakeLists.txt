find_package(nlohmann_json REQUIRED)
find_package(prometheus-cpp CONFIG REQUIRED)

baleen_library(router
  SOURCES
    broadcast.cpp census.cpp fleet.cpp order.cpp prefixes.cpp relay.cpp reports.cpp router.cpp transcript.cpp
    upstream.cpp
  PUBLIC baleen_server
  PRIVATE nlohmann_json::nlohmann_json prometheus-cpp::core)
