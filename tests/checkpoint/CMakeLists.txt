find_package(nlohmann_json REQUIRED)

baleen_library(test_checkpoints SOURCES checkpoints.cpp
  PUBLIC baleen_checkpoint PRIVATE nlohmann_json::nlohmann_json)
target_include_directories(baleen_test_checkpoints PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_compile_options(baleen_test_checkpoints PRIVATE -O0)

add_executable(write_checkpoint write_checkpoint.cpp)
target_link_libraries(write_checkpoint PRIVATE baleen_test_checkpoints)

find_package(OpenSSL REQUIRED COMPONENTS Crypto)
baleen_test(checkpoint
  SOURCES config_test.cpp hub_test.cpp mock_hub.cpp quantization_test.cpp stores_test.cpp
  LINKS baleen_test_checkpoints OpenSSL::Crypto)

baleen_fuzzer(config SOURCES config_fuzzer.cpp LINKS baleen_checkpoint)
baleen_fuzzer(safetensors SOURCES safetensors_fuzzer.cpp LINKS baleen_checkpoint)
