#include "text/tiny_tokenizer.h"

#include <fmt/format.h>

#include <array>
#include <fstream>

#include "core/error.h"
#include "text/bpe/alphabet.h"

namespace baleen {
namespace {

constexpr std::array kMarkers{"<|bos|>", "<|eos|>", "<|system|>", "<|user|>", "<|assistant|>"};
constexpr auto kMerges = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"h", "e"},
    {" ", "t"},
    {" t", "he"},
    {"l", "l"},
    {"H", "e"},
    {"He", "ll"},
    {"Hell", "o"},
    {" ", " "},
    {"a", "a"},
    {"\xC3", "\xA9"},
    {"\xF0", "\x9F"},
});
static_assert(256 + kMarkers.size() + kMerges.size() == TinyTokenizer::kSize);

// As a JSON string.
std::string spell(std::string_view bytes) {
  return fmt::format("\"{}{}\"", bytes == "\"" || bytes == "\\" ? "\\" : "", bpe::to_alphabet(bytes));
}

}  // namespace

std::string TinyTokenizer::tokenizer_json() {
  std::string vocabulary;
  std::string added;
  std::string merges;
  const auto add = [](std::string& list, const std::string& entry) {
    list += (list.empty() ? "" : ", ") + entry;
  };
  TokenId id = 0;
  for (; id < 256; ++id)
    add(vocabulary, fmt::format("{}: {}", spell(std::string(1, static_cast<char>(id))), id));
  for (const char* marker : kMarkers) {
    add(vocabulary, fmt::format("{}: {}", spell(marker), id));
    add(added, fmt::format(R"({{"id": {}, "content": "{}", "special": {}, "normalized": {}, )"
                           R"("single_word": false, "lstrip": false, "rstrip": false}})",
                           id, marker, id <= kEos, id > kEos));
    ++id;
  }
  for (const auto& [left, right] : kMerges) {
    add(vocabulary, fmt::format("{}: {}", spell(std::string(left).append(right)), id++));
    add(merges, fmt::format("[{}, {}]", spell(left), spell(right)));
  }
  return fmt::format(
      R"({{
  "version": "1.0",
  "added_tokens": [{0}],
  "normalizer": null,
  "pre_tokenizer": {3},
  "post_processor": null,
  "decoder": {3},
  "model": {{"type": "BPE", "vocab": {{{1}}}, "merges": [{2}]}}
}}
)",
      added, vocabulary, merges,
      R"({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": true})");
}

std::string TinyTokenizer::config_json() {
  constexpr std::string_view kTemplate =
      "{{ bos_token }}"
      "{% for message in messages %}"
      "{% if message.role not in ['system', 'user', 'assistant'] %}"
      "{{ raise_exception('unknown role ' + message.role) }}"
      "{% endif %}"
      "{{ '<|' + message.role + '|>' + message.content + eos_token }}"
      "{% endfor %}"
      "{% if add_generation_prompt %}<|assistant|>{{ opening }}{% endif %}";
  return fmt::format(R"({{
  "add_bos_token": true,
  "bos_token": "<|bos|>",
  "eos_token": {{"content": "<|eos|>"}},
  "pad_token": "<|eos|>",
  "chat_template": "{}"
}}
)",
                     kTemplate);
}

void TinyTokenizer::write(const std::filesystem::path& folder) {
  std::filesystem::create_directories(folder);
  for (const auto& [name, text] :
       {std::pair{"tokenizer.json", tokenizer_json()}, {"tokenizer_config.json", config_json()}}) {
    std::ofstream file(folder / name);
    require((file << text).flush().good(), "cannot write {}", (folder / name).string());
  }
}

}  // namespace baleen
