find_package(CURL REQUIRED)
find_package(nlohmann_json REQUIRED)
baleen_library(client
  SOURCES client.cpp transfers.cpp
  PUBLIC baleen_core nlohmann_json::nlohmann_json
  PRIVATE baleen_checkpoint CURL::libcurl)
