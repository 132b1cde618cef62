#include <charconv>
#include <unordered_set>

#include "core/error.h"
#include "text/bpe/alphabet.h"
#include "text/bpe/spec.h"

namespace baleen::bpe {
namespace {

constexpr size_t kLongestToken = 4096;

// Han runs stand alone, and a word is cut where its case rises. Each class is a set of letters and marks less
// Han, written as what it is not.
std::string kimi_pattern() {
  const std::string rest = R"(\p{sc:Han}\p{N}\p{P}\p{S}\p{Z}\p{C}])";
  return fmt::format(R"(\p{{sc:Han}}+|{0}{1}*{2}+{3}|{0}{1}+{2}*{3}|{4})", R"([^\r\n\p{L}\p{N}]?)",
                     R"([^\p{Ll})" + rest, R"([^\p{Lu}\p{Lt})" + rest, "(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
                     R"(\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)");
}

// Empty if it is not Base64.
std::string from_base64(std::string_view text) {
  constexpr std::string_view kDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string bytes;
  uint32_t held = 0;
  int bits = 0;
  for (const char digit : text.substr(0, text.find_last_not_of('=') + 1)) {
    const size_t value = kDigits.find(digit);
    if (value == std::string_view::npos) return {};
    held = held << 6 | static_cast<uint32_t>(value);
    bits += 6;
    if (bits < 8) continue;
    bits -= 8;
    bytes += static_cast<char>(held >> bits);
  }
  return bytes;
}

}  // namespace

Spec parse_tiktoken(std::string_view text, std::vector<AddedToken> added_tokens) {
  Spec spec{.added_tokens = std::move(added_tokens),
            .splits = {{kimi_pattern()}},
            .ignore_merges = true,
            .ranked_by_result = true};
  std::unordered_set<std::string> tokens;
  for (int number = 1; !text.empty(); ++number) {
    std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    line = line.substr(0, line.find_last_not_of(" \r") + 1);
    if (line.empty()) continue;
    const size_t space = std::min(line.find(' '), line.size() - 1);
    const std::string bytes = from_base64(line.substr(0, space));
    TokenId id = 0;
    const auto [end, error] = std::from_chars(line.data() + space + 1, line.data() + line.size(), id);
    require(!bytes.empty() && bytes.size() <= kLongestToken && error == std::errc() &&
                end == line.data() + line.size() && id >= 0,
            "line {} is not a token in Base64, of up to {} bytes, and its rank", number, kLongestToken);
    require(tokens.insert(bytes).second, "line {} repeats a token", number);
    spec.vocabulary.emplace_back(to_alphabet(bytes), id);
  }
  for (int byte = 0; byte < 256; ++byte)
    require(tokens.contains({static_cast<char>(byte)}), "byte {} has no token; the file may be cut short",
            byte);
  // Any two tokens that spell a third may join.
  for (const std::string& token : tokens) {
    for (size_t cut = 1; cut < token.size(); ++cut) {
      const std::string left = token.substr(0, cut);
      const std::string right = token.substr(cut);
      if (tokens.contains(left) && tokens.contains(right))
        spec.merges.emplace_back(to_alphabet(left), to_alphabet(right));
    }
  }
  return spec;
}

}  // namespace baleen::bpe
