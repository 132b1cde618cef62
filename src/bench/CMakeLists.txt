find_package(nlohmann_json REQUIRED)
baleen_library(bench
  SOURCES bound.cpp model_bench.cpp overlap_bench.cpp overlap_report.cpp report.cpp trial.cpp verify.cpp
          verify_report.cpp
  PUBLIC baleen_engine
  PRIVATE nlohmann_json::nlohmann_json)
