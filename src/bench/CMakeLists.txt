find_package(nlohmann_json REQUIRED)
baleen_library(bench
  SOURCES bound.cpp model_bench.cpp report.cpp trial.cpp
  PUBLIC baleen_engine
  PRIVATE nlohmann_json::nlohmann_json)
