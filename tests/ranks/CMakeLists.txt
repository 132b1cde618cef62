baleen_test(ranks
  SOURCES bits_test.cpp cluster.cpp failure_test.cpp hand_off_test.cpp placement_test.cpp recorder_test.cpp
          serving_test.cpp
  LINKS baleen_comm baleen_test_engine baleen_turns)
