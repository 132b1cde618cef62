find_package(CURL REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(PCRE2 CONFIG REQUIRED COMPONENTS 8BIT)

# ops is used only for the sizes and limits that its headers state.
baleen_library(checkpoint FUZZED
  SOURCES config.cpp dummy_weights.cpp fields.cpp file.cpp quantization.cpp rotary.cpp safetensors.cpp
          safetensors_store.cpp storage.cpp stored_weight.cpp tensor_table.cpp weight_store.cpp
          architectures/deepseek.cpp architectures/deepseek_v4.cpp architectures/family.cpp
          architectures/gpt_oss.cpp architectures/keys.cpp architectures/llama.cpp architectures/table_builder.cpp
          hub/cache.cpp hub/download.cpp hub/http.cpp hub/listing.cpp hub/progress.cpp hub/resolve.cpp
          hub/settings.cpp
  PUBLIC baleen_core
  PRIVATE baleen_ops CURL::libcurl nlohmann_json::nlohmann_json OpenSSL::Crypto PCRE2::8BIT)
target_compile_definitions(baleen_checkpoint PRIVATE PCRE2_CODE_UNIT_WIDTH=8)
