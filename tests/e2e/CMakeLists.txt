baleen_test(e2e
  SOURCES experts_test.cpp nodes_test.cpp server_process.cpp serving_test.cpp
  LINKS baleen_test_checkpoints baleen_test_client baleen_test_nodes baleen_test_support baleen_test_tokenizer)
target_compile_definitions(e2e_test PRIVATE BALEEN_BINARY="$<TARGET_FILE:baleen>")
add_dependencies(e2e_test baleen)
