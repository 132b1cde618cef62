add_executable(faulty_server faulty_server.cpp)
target_link_libraries(faulty_server PRIVATE baleen_cli)

baleen_test(e2e
  SOURCES disaggregation_test.cpp experts_test.cpp failover_test.cpp gate_test.cpp launch_test.cpp names_test.cpp
          nodes_test.cpp operation_test.cpp router_test.cpp server_process.cpp
          serving_test.cpp status_test.cpp structured_test.cpp
  LINKS baleen_engine baleen_router baleen_test_checkpoints baleen_test_client baleen_test_nodes baleen_test_program
        baleen_test_support baleen_test_tokenizer)
target_compile_definitions(e2e_test PRIVATE
  BALEEN_BINARY="$<TARGET_FILE:baleen>" BALEEN_FAULTY_SERVER="$<TARGET_FILE:faulty_server>")
add_dependencies(e2e_test baleen faulty_server)
