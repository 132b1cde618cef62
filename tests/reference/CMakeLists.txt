baleen_test(reference
  SOURCES comparison_test.cpp drafts_test.cpp dummy_model_test.cpp expected.cpp faults.cpp share_test.cpp
    sparse_traps_test.cpp traps.cpp traps_test.cpp
  LINKS baleen_engine baleen_test_checkpoints baleen_test_support)
