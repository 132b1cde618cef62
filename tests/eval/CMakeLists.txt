baleen_test(eval
  SOURCES compare_test.cpp gsm8k_test.cpp load_test.cpp mock_server.cpp niah_test.cpp
  LINKS baleen_eval baleen_http baleen_test_client baleen_test_program)
