baleen_library(eval
  SOURCES compare.cpp files.cpp gsm8k.cpp gsm8k_answers.cpp gsm8k_data.cpp haystack.cpp load.cpp load_report.cpp
          niah.cpp niah_report.cpp progress.cpp svg.cpp
  PUBLIC baleen_client
  PRIVATE baleen_checkpoint baleen_text)
baleen_embed(baleen_eval haystack.json kHaystackJson)
