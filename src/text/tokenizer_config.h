#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "text/bpe/spec.h"

namespace baleen {

// What tokenizer_config.json and the files beside it add to tokenizer.json. Strings are empty where the model
// has no such thing.
struct TokenizerConfig {
  std::string bos_token;
  std::string eos_token;
  std::string pad_token;
  std::string unk_token;
  // A plain prompt gets these even if tokenizer.json leaves them out, as DeepSeek-V3's does.
  bool add_bos_token = false;
  bool add_eos_token = false;
  std::string chat_template;

  std::vector<bpe::AddedToken> added_tokens;  // read only where there is no tokenizer.json
};

// `origin` names the file in errors.
TokenizerConfig parse_tokenizer_config(std::string_view json, std::string_view origin);

// Reads tokenizer_config.json, special_tokens_map.json and chat_template.jinja, each only if it is there.
TokenizerConfig load_tokenizer_config(const std::filesystem::path& folder);

}  // namespace baleen
