find_path(BOOST_INCLUDE_DIR boost/unordered/unordered_flat_map.hpp REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(PCRE2 CONFIG REQUIRED COMPONENTS 8BIT)
find_package(utf8proc REQUIRED)

baleen_library(text FUZZED
  SOURCES
    chat_values.cpp detokenizer.cpp marked_text.cpp prompt_encoder.cpp stop_matcher.cpp text_file.cpp
    tokenizer.cpp tokenizer_config.cpp utf8.cpp
    deepseek_encoder.cpp python_strings.cpp tool_history.cpp reply/calls.cpp reply/parser.cpp reply/syntax.cpp
    bpe/added_tokens.cpp bpe/alphabet.cpp bpe/merger.cpp bpe/nfc.cpp bpe/spec.cpp bpe/splitter.cpp bpe/tiktoken.cpp
    jinja/access.cpp jinja/builtins.cpp jinja/expression_parser.cpp jinja/filters.cpp jinja/lexer.cpp
    jinja/methods.cpp jinja/operators.cpp jinja/printing.cpp jinja/render.cpp jinja/strings.cpp
    jinja/syntax.cpp jinja/value.cpp
  PUBLIC baleen_core nlohmann_json::nlohmann_json
  PRIVATE PCRE2::8BIT utf8proc::utf8proc)
target_include_directories(baleen_text SYSTEM PRIVATE ${BOOST_INCLUDE_DIR})
target_compile_definitions(baleen_text PRIVATE PCRE2_CODE_UNIT_WIDTH=8)
