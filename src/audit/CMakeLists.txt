find_package(nlohmann_json REQUIRED)
baleen_library(audit
  SOURCES attention.cpp audit.cpp desk.cpp products.cpp report.cpp rows.cpp
  PUBLIC baleen_ops
  PRIVATE nlohmann_json::nlohmann_json)
