#include "text/tokenizer_config.h"

#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/units.h"
#include "text/text_file.h"

namespace baleen {
namespace {

using nlohmann::json;

constexpr size_t kMaxConfigBytes = 16 * kMiB;

// A token is written as its text, or as an object that holds the text.
std::string token_text(const json& value) {
  return (value.is_object() ? value.at("content") : value).get<std::string>();
}

// A model with several templates lists them by name.
std::string default_template(const json& value) {
  if (!value.is_array()) return value;
  for (const json& entry : value) {
    if (entry.at("name") == "default") return entry.at("template");
  }
  return {};
}

std::vector<bpe::AddedToken> listed_tokens(const json& value) {
  std::vector<bpe::AddedToken> tokens;
  for (const auto& [id, token] : value.items())
    tokens.push_back({json::parse(id).get<TokenId>(), token_text(token),
                      token.is_object() && token.value("special", false)});
  return tokens;
}

}  // namespace

TokenizerConfig parse_tokenizer_config(std::string_view text, std::string_view origin) {
  std::string place;
  try {
    const json root = json::parse(text);
    require(root.is_object(), "{} must hold a JSON object", origin);
    const auto read = [&](const char* key, auto convert) {
      place = fmt::format(": {}", key);
      const auto value = root.find(key);
      return value == root.end() || value->is_null() ? decltype(convert(root)){} : convert(*value);
    };
    const auto boolean = [](const json& value) { return value.get<bool>(); };
    return {.bos_token = read("bos_token", token_text),
            .eos_token = read("eos_token", token_text),
            .pad_token = read("pad_token", token_text),
            .unk_token = read("unk_token", token_text),
            .add_bos_token = read("add_bos_token", boolean),
            .add_eos_token = read("add_eos_token", boolean),
            .chat_template = read("chat_template", default_template),
            .added_tokens = read("added_tokens_decoder", listed_tokens)};
  } catch (const json::exception& error) {
    fail("{}{}: {:.300}", origin, place, error.what());
  }
}

TokenizerConfig load_tokenizer_config(const std::filesystem::path& folder) {
  const auto load = [&](const char* name) {
    const auto path = folder / name;
    return exists(path) ? parse_tokenizer_config(read_text_file(path, kMaxConfigBytes), path.string())
                        : TokenizerConfig{};
  };
  TokenizerConfig config = load("tokenizer_config.json");
  const TokenizerConfig older = load("special_tokens_map.json");
  for (const auto token : {&TokenizerConfig::bos_token, &TokenizerConfig::eos_token,
                           &TokenizerConfig::pad_token, &TokenizerConfig::unk_token}) {
    if ((config.*token).empty()) config.*token = older.*token;
  }
  if (const auto path = folder / "chat_template.jinja"; exists(path)) {
    config.chat_template = read_text_file(path, kMaxConfigBytes);
  }
  return config;
}

}  // namespace baleen
