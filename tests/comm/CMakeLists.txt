baleen_library(test_nodes SOURCES nodes.cpp PUBLIC baleen_comm)
target_include_directories(baleen_test_nodes PUBLIC ${PROJECT_SOURCE_DIR}/tests)

baleen_test(comm SOURCES ferry_test.cpp meeting_test.cpp network_test.cpp proof_test.cpp LINKS baleen_exchange baleen_test_nodes)

# A node that tests can kill and freeze.
add_executable(echo_node echo_node.cpp)
target_link_libraries(echo_node PRIVATE baleen_comm)
target_compile_definitions(comm_test PRIVATE ECHO_NODE="$<TARGET_FILE:echo_node>")
add_dependencies(comm_test echo_node)
