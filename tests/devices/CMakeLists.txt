baleen_test(devices SOURCES sharing_test.cpp turns_test.cpp LINKS baleen_turns baleen_test_support)
