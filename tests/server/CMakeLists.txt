find_package(nlohmann_json REQUIRED)

add_library(baleen_test_client STATIC client.cpp)
target_include_directories(baleen_test_client PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_compile_options(baleen_test_client PRIVATE -O0)
target_link_libraries(baleen_test_client PUBLIC baleen_core nlohmann_json::nlohmann_json)

baleen_test(server
  SOURCES answers_test.cpp connections_test.cpp experts_test.cpp hand_off_test.cpp json_test.cpp
          operations_test.cpp requests_test.cpp scripted_service.cpp test_server.cpp tools_test.cpp
  LINKS baleen_server baleen_test_checkpoints baleen_test_client baleen_test_tokenizer)

baleen_fuzzer(request
  SOURCES request_fuzzer.cpp scripted_service.cpp
  LINKS baleen_server baleen_test_client baleen_test_tokenizer)
