baleen_test(core SOURCES core_test.cpp LINKS baleen_core)
