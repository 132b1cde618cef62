baleen_test(ops
  SOURCES attention_fp8_test.cpp attention_script.cpp attention_test.cpp
          dense_test.cpp heads_test.cpp mixing_test.cpp moe_test.cpp row_test.cpp sampling_test.cpp
          stream_test.cpp upkeep_test.cpp
  LINKS baleen_test_support)
