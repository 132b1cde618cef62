baleen_test(placement SOURCES balance_test.cpp files_test.cpp LINKS baleen_placement)

baleen_fuzzer(expert_file SOURCES expert_file_fuzzer.cpp LINKS baleen_placement)
