find_package(nlohmann_json REQUIRED)

baleen_library(placement FUZZED
  SOURCES balance.cpp contents.cpp files.cpp json_file.cpp measures.cpp
  PUBLIC baleen_core
  PRIVATE nlohmann_json::nlohmann_json)
