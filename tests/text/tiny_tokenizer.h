#pragma once

#include <filesystem>
#include <string>

#include "core/ids.h"

namespace baleen {

// A small byte-level tokenizer for tests (target baleen_test_tokenizer). Ids 0 to 255 are the bytes
// themselves, the markers below follow, and the rest are a few merges such as " the" and "Hello". A plain
// prompt gets BOS. A chat is BOS, then "<|ROLE|>" + content + EOS for each message, then "<|assistant|>". The
// template refuses roles other than system, user and assistant, and after the generation prompt writes the
// variable `opening`.
struct TinyTokenizer {
  static constexpr TokenId kBos = 256;        // <|bos|>, special
  static constexpr TokenId kEos = 257;        // <|eos|>, special
  static constexpr TokenId kSystem = 258;     // <|system|>; as in DeepSeek's, role markers are not special
  static constexpr TokenId kUser = 259;       // <|user|>
  static constexpr TokenId kAssistant = 260;  // <|assistant|>
  static constexpr int kSize = 272;

  static std::string tokenizer_json();
  static std::string config_json();
  // Writes tokenizer.json and tokenizer_config.json, making the folder if need be.
  static void write(const std::filesystem::path& folder);
};

}  // namespace baleen
