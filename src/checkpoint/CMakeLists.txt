find_package(CURL REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)

# ops is used only for the sizes and limits that its headers state.
baleen_library(checkpoint FUZZED
  SOURCES config.cpp dummy_weights.cpp fields.cpp file.cpp rotary.cpp safetensors.cpp safetensors_store.cpp
          tensor_table.cpp
          hub/cache.cpp hub/download.cpp hub/http.cpp hub/listing.cpp hub/progress.cpp hub/resolve.cpp
          hub/settings.cpp
  PUBLIC baleen_core
  PRIVATE baleen_ops CURL::libcurl nlohmann_json::nlohmann_json OpenSSL::Crypto)
