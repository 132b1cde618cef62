find_package(nlohmann_json REQUIRED)
find_package(ZLIB REQUIRED)

baleen_library(placement FUZZED
  SOURCES balance.cpp contents.cpp files.cpp groups.cpp json_file.cpp layer.cpp measures.cpp offers.cpp pack.cpp
          relieve.cpp torch/pickle.cpp torch/torch_file.cpp torch/zip.cpp
  PUBLIC baleen_core
  PRIVATE nlohmann_json::nlohmann_json ZLIB::ZLIB)
