#include "text/python_strings.h"

#include <cctype>
#include <charconv>
#include <cstdint>
#include <optional>
#include <vector>

#include "text/utf8.h"

namespace baleen {
namespace {

using Strings = std::map<std::string, std::string, std::less<>>;
constexpr size_t kMostBytes = size_t{1} << 20;  // of one value, which `+` could double on every line

struct Token {
  enum class Kind : uint8_t { kString, kName, kOther } kind;
  std::string text;

  bool is(std::string_view sign) const { return kind == Kind::kOther && text == sign; }
};
using Tokens = std::vector<Token>;

bool in_name(char c) { return c == '_' || std::isalnum(static_cast<unsigned char>(c)) != 0; }

// `text` begins after the backslash. Returns false for an escape that is not known here.
bool unescape(std::string_view& text, std::string& out) {
  constexpr std::string_view kSigns = "nrt\\'\"";
  constexpr std::string_view kMeanings = "\n\r\t\\'\"";
  const char sign = text.front();
  text.remove_prefix(1);
  if (const size_t known = kSigns.find(sign); known != std::string_view::npos) {
    out += kMeanings[known];
    return true;
  }
  const std::string_view digits = text.substr(0, sign == 'x' ? 2 : sign == 'u' ? 4 : sign == 'U' ? 8 : 0);
  uint32_t code = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), code, 16);
  if (error != std::errc() || end != digits.data() + digits.size() || code > 0x10FFFF || (code >> 11) == 0x1B)
    return sign == '\n';
  text.remove_prefix(digits.size());
  append_character(out, code);
  return true;
}

Token read_literal(std::string_view& text) {
  const std::string three(3, text.front());
  const std::string quote = text.starts_with(three) ? three : three.substr(2);
  Token token{Token::Kind::kString};
  for (text.remove_prefix(quote.size()); !text.empty() && !text.starts_with(quote);) {
    const char c = text.front();
    text.remove_prefix(1);
    if (c != '\\' || text.empty()) {
      token.text += c;
    } else if (!unescape(text, token.text)) {
      token.kind = Token::Kind::kOther;
    }
  }
  if (text.empty() || token.kind == Token::Kind::kOther) token = {Token::Kind::kOther, "?"};
  text.remove_prefix(std::min(quote.size(), text.size()));
  return token;
}

Tokens read_statement(std::string_view& text) {
  Tokens tokens;
  for (int depth = 0; !text.empty();) {
    const char c = text.front();
    if (c == '"' || c == '\'') {
      tokens.push_back(read_literal(text));
      continue;
    }
    size_t size = c == '#' ? std::min(text.find('\n'), text.size()) : text.starts_with("\\\n") ? 2 : 1;
    if (in_name(c)) {
      while (size < text.size() && in_name(text[size])) ++size;
      tokens.push_back({Token::Kind::kName, std::string(text.substr(0, size))});
    } else if (std::string_view("#\\ \t\n").find(c) == std::string_view::npos) {
      tokens.push_back({Token::Kind::kOther, {c}});
    }
    text.remove_prefix(size);
    depth += (c == '(' || c == '[' || c == '{' ? 1 : 0) - (c == ')' || c == ']' || c == '}' ? 1 : 0);
    if (c == '\n' && depth <= 0) break;
  }
  return tokens;
}

// Up to a comma, a colon, a closing brace or the end. A name must stand apart, or it is a literal's prefix or
// a call.
std::optional<std::string> read_sum(Tokens::const_iterator& at, Tokens::const_iterator end,
                                    const Strings& known) {
  std::optional<std::string> sum;
  bool after_name = false;
  for (; at != end && !at->is(",") && !at->is(":") && !at->is("}"); ++at) {
    if (after_name && !at->is("+") && !at->is(")")) return std::nullopt;
    after_name = at->kind == Token::Kind::kName;
    if (at->is("+") || at->is("(") || at->is(")")) continue;
    if (at->kind == Token::Kind::kOther || (after_name && !known.contains(at->text))) return std::nullopt;
    (sum ? *sum : sum.emplace()) += after_name ? known.at(at->text) : at->text;
    if (sum->size() > kMostBytes) return std::nullopt;
  }
  return sum;
}

void take_assignment(const Tokens& tokens, Strings& known) {
  if (tokens.size() < 3 || tokens[0].kind != Token::Kind::kName || !(tokens[1].is("=") || tokens[1].is(":")))
    return;
  const std::string& name = tokens[0].text;
  const auto end = tokens.end();
  auto at = tokens.begin();
  while (at != end && !at++->is("=")) {
  }
  if (at == end || !at->is("{")) {
    std::optional<std::string> value = read_sum(at, end, known);
    known.erase(name);
    if (value && at == end) known[name] = std::move(*value);
    return;
  }
  while (at != end && (at->is("{") || at->is(","))) {
    const std::optional<std::string> key = read_sum(++at, end, known);
    if (!key || at == end || !at->is(":")) return;
    const std::optional<std::string> value = read_sum(++at, end, known);
    if (!value) return;
    known[name + "." + *key] = *value;
  }
}

}  // namespace

Strings read_python_strings(std::string_view source) {
  constexpr size_t kMostStrings = 256;
  std::string lines(source);
  std::erase(lines, '\r');
  Strings known;
  for (std::string_view text = lines; !text.empty() && known.size() < kMostStrings;) {
    const bool top_level = in_name(text.front());
    if (const Tokens tokens = read_statement(text); top_level) take_assignment(tokens, known);
  }
  return known;
}

}  // namespace baleen
