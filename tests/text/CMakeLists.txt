add_library(baleen_test_tokenizer STATIC tiny_tokenizer.cpp)
target_include_directories(baleen_test_tokenizer PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(baleen_test_tokenizer PUBLIC baleen_text)

baleen_test(text
  SOURCES formats_test.cpp reply_test.cpp template_test.cpp tokenizer_test.cpp
  LINKS baleen_test_checkpoints baleen_test_tokenizer)

add_executable(text_probe text_probe.cpp)
target_compile_options(text_probe PRIVATE -O0)
target_link_libraries(text_probe PRIVATE baleen_text)

baleen_fuzzer(template SOURCES template_fuzzer.cpp LINKS baleen_text)
baleen_fuzzer(tokenizer_file SOURCES tokenizer_file_fuzzer.cpp LINKS baleen_text)
baleen_fuzzer(tokenizer_text SOURCES tokenizer_text_fuzzer.cpp LINKS baleen_test_tokenizer)
