find_package(nlohmann_json REQUIRED)
find_package(yaml-cpp REQUIRED)

add_library(baleen_test_program STATIC program.cpp)
target_compile_options(baleen_test_program PRIVATE -O0)
target_compile_definitions(baleen_test_program PUBLIC BALEEN_PROGRAM="$<TARGET_FILE:baleen>")
target_link_libraries(baleen_test_program PUBLIC baleen_test_checkpoints GTest::gmock nlohmann_json::nlohmann_json)
add_dependencies(baleen_test_program baleen)

baleen_test(cli
  SOURCES balance_test.cpp conversation_test.cpp experts_test.cpp flags_test.cpp launch_test.cpp plan_test.cpp
          program_test.cpp speed_test.cpp verify_test.cpp
  LINKS baleen_cli baleen_test_checkpoints baleen_test_program baleen_test_tokenizer util yaml-cpp::yaml-cpp)
