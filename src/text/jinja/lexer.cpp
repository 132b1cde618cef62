#include "text/jinja/lexer.h"

#include <algorithm>
#include <charconv>

#include "core/error.h"
#include "text/jinja/strings.h"
#include "text/utf8.h"

namespace baleen::jinja {
namespace {

constexpr auto kNowhere = std::string_view::npos;
using Kind = Token::Kind;

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_name_part(char c) {
  return is_digit(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

std::string unify_line_ends(std::string_view source) {
  std::string text;
  for (size_t at = 0; at < source.size(); ++at) {
    if (!source.substr(at).starts_with("\r\n")) text += source[at] == '\r' ? '\n' : source[at];
  }
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source), rest_(source) {}

  std::vector<Token> run() {
    while (!rest_.empty()) {
      text();
      if (rest_.empty()) break;
      const std::string_view open = take(2);
      if (!accept("-")) accept("+");
      open == "{#" ? comment() : tag(open);
    }
    emit(Kind::kEnd, "");
    return std::move(tokens_);
  }

 private:
  [[noreturn]] void error(std::string_view message) const { fail("line {}: {}", line_, message); }
  void emit(Kind kind, std::string_view text) { tokens_.push_back({kind, std::string(text), line_}); }
  char peek(size_t ahead = 0) const { return ahead < rest_.size() ? rest_[ahead] : '\0'; }

  std::string_view take(size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    return taken;
  }

  bool accept(std::string_view prefix) { return rest_.starts_with(prefix) && !take(prefix.size()).empty(); }
  void skip_space() { take(rest_.size() - strip(rest_, Ends::kLeft).size()); }

  void text() {
    const bool at_line_start =
        rest_.size() == source_.size() || source_[source_.size() - rest_.size() - 1] == '\n';
    size_t end = rest_.find('{');
    while (end != kNowhere && std::string_view("{%#").find(peek(end + 1)) == kNowhere)
      end = rest_.find('{', end + 1);
    std::string_view text = take(end);
    if (peek(2) == '-') {
      text = strip(text, Ends::kRight);
    } else if (!rest_.empty() && peek(1) != '{' && peek(2) != '+') {
      const size_t line_start = text.rfind('\n') + 1;
      if ((line_start > 0 || at_line_start) && strip(text.substr(line_start), Ends::kLeft).empty()) {
        text = text.substr(0, line_start);
      }
    }
    if (!text.empty()) emit(Kind::kText, text);
  }

  bool accept_close(const std::string& close) {
    const bool trims = close != "}}";
    if (accept("-" + close)) {
      skip_space();
    } else if (accept(close)) {
      if (trims) accept("\n");
    } else {
      return trims && accept("+" + close);
    }
    return true;
  }

  void comment() {
    const size_t end = rest_.find("#}");
    if (end == kNowhere) error("a comment is not closed");
    take(end > 0 && (rest_[end - 1] == '-' || rest_[end - 1] == '+') ? end - 1 : end);
    accept_close("#}");
  }

  void tag(std::string_view open) {
    emit(Kind::kOpen, open);
    const std::string close = open == "{{" ? "}}" : "%}";
    int braces = 0;  // "}}" may also end two mappings
    for (skip_space(); braces > 0 || !accept_close(close); skip_space()) {
      if (rest_.empty()) error(fmt::format("{} is not closed", open));
      if (is_digit(peek())) {
        number();
      } else if (is_name_part(peek())) {
        emit(Kind::kName, take(std::ranges::find_if_not(rest_, is_name_part) - rest_.begin()));
      } else if (peek() == '"' || peek() == '\'') {
        string();
      } else {
        braces += peek() == '{' ? 1 : peek() == '}' ? -1 : 0;
        symbol();
      }
    }
    emit(Kind::kClose, close);
  }

  void symbol() {
    for (const std::string_view pair : {"==", "!=", "<=", ">=", "//", "**"}) {
      if (accept(pair)) return emit(Kind::kSymbol, pair);
    }
    size_t length = 0;
    next_character(rest_, length);
    if (std::string_view("+-*/%~<>=()[]{},.:|").find(peek()) == kNowhere) {
      error(fmt::format("unexpected character {:?}", rest_.substr(0, length)));
    }
    emit(Kind::kSymbol, take(1));
  }

  void number() {
    const auto digits = [&](size_t at) {
      while (is_digit(peek(at)) || (peek(at) == '_' && is_digit(peek(at + 1)))) ++at;
      return at;
    };
    const size_t whole = digits(0);
    size_t end = whole;
    // After a dot it is an index, as in `pair.0.1`.
    if (tokens_.back().kind != Kind::kSymbol || tokens_.back().text != ".") {
      if (peek(end) == '.' && is_digit(peek(end + 1))) end = digits(end + 1);
      const size_t exponent = end + (peek(end + 1) == '-' || peek(end + 1) == '+' ? 2 : 1);
      if ((peek(end) == 'e' || peek(end) == 'E') && is_digit(peek(exponent))) end = digits(exponent);
    }
    emit(end == whole ? Kind::kInteger : Kind::kFloat, take(end));
    std::erase(tokens_.back().text, '_');
  }

  void string() {
    const std::string_view quote = take(1);
    std::string text;
    while (!accept(quote)) {
      if (rest_.empty()) error("a string is not closed");
      if (accept("\\")) {
        escape(text);
      } else {
        text += take(1);
      }
    }
    emit(Kind::kString, text);
  }

  // Python's escapes. An unknown one keeps its backslash.
  void escape(std::string& text) {
    if (const size_t simple = std::string_view("abfnrtv\\'\"").find(peek()); simple != kNowhere) {
      take(1);
      text += "\a\b\f\n\r\t\v\\'\""[simple];
    } else if (const size_t width = std::string_view("xuU").find(peek()); width != kNowhere) {
      take(1);
      append_code(text, size_t{2} << width, 16);
    } else if (const size_t octal =
                   std::min(rest_.substr(0, 3).find_first_not_of("01234567"), rest_.substr(0, 3).size());
               octal > 0) {
      append_code(text, octal, 8);
    } else if (peek() == 'N') {
      error("the escape \\N is not supported");
    } else if (!accept("\n")) {
      text += '\\';
    }
  }

  void append_code(std::string& text, size_t length, int base) {
    const std::string_view digits = take(length);
    uint32_t code = 0;
    const char* const end = std::from_chars(digits.data(), digits.data() + digits.size(), code, base).ptr;
    if (end - digits.data() != static_cast<ptrdiff_t>(length) || code > 0x10FFFF ||
        (code >= 0xD800 && code < 0xE000)) {
      error("an escape in a string is not a character");
    }
    append_character(text, code);
  }

  std::string_view source_;
  std::string_view rest_;
  int line_ = 1;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> lex(std::string_view source) {
  require(is_utf8(source), "the template is not UTF-8");
  return Lexer(unify_line_ends(source)).run();
}

}  // namespace baleen::jinja
