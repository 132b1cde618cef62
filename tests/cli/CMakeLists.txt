baleen_test(cli
  SOURCES balance_test.cpp conversation_test.cpp experts_test.cpp flags_test.cpp plan_test.cpp program.cpp
          program_test.cpp verify_test.cpp
  LINKS baleen_cli baleen_test_checkpoints baleen_test_tokenizer util)
target_compile_definitions(cli_test PRIVATE BALEEN_PROGRAM="$<TARGET_FILE:baleen>")
add_dependencies(cli_test baleen)
