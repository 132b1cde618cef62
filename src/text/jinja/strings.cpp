#include "text/jinja/strings.h"

#include <utf8proc.h>

#include <algorithm>

#include "text/utf8.h"

namespace baleen::jinja {
namespace {

constexpr auto kNowhere = std::string_view::npos;
// What a string costs beside its bytes.
constexpr size_t kStringOverhead = sizeof(Value) + sizeof(MarkedText);

// The first separator from one end, as an offset and a length.
std::pair<size_t, size_t> find_separator(std::string_view text, std::optional<std::string_view> separator,
                                         bool from_right) {
  if (separator) return {from_right ? text.rfind(*separator) : text.find(*separator), separator->size()};
  for (size_t at = from_right ? text.size() : 0; at != (from_right ? 0 : text.size());) {
    const size_t last = at;
    if (is_space(from_right ? previous_character(text, at) : next_character(text, at))) {
      return {std::min(at, last), std::max(at, last) - std::min(at, last)};
    }
  }
  return {kNowhere, 0};
}

bool is_line_break(char32_t character) {
  return (character >= '\n' && character <= '\r') || (character >= 0x1C && character <= 0x1E) ||
         character == 0x85 || character == 0x2028 || character == 0x2029;
}

bool starts_word(Case style, char32_t previous) {
  const auto code = static_cast<utf8proc_int32_t>(previous);
  if (style == Case::kPythonTitle) return utf8proc_islower(code) == 0 && utf8proc_isupper(code) == 0;
  return style == Case::kJinjaTitle &&
         (is_space(previous) || std::u32string_view(U"-({[<").find(previous) != kNowhere);
}

}  // namespace

void Writer::write(std::string_view text, bool quoted) {
  budget_.check_text(text_.size() + text.size());
  budget_.spend(text.size() + (quoted ? sizeof(MarkedText::Range) : 0));
  text_.append(text, quoted);
}

void Writer::write(const MarkedText& text, size_t begin, size_t end) {
  budget_.check_text(text_.size() + end - begin);
  const size_t quotes = text_.quotes().size();
  text_.append(text, begin, end);
  budget_.spend(end - begin + (text_.quotes().size() - quotes) * sizeof(MarkedText::Range));
}

bool is_space(char32_t character) {
  return is_white_space(character) || (character >= 0x1C && character <= 0x1F);
}

std::string_view strip(std::string_view text, Ends ends, std::optional<std::string_view> characters) {
  const auto strips = [&](char32_t character, std::string_view bytes) {
    return characters ? characters->find(bytes) != kNowhere : is_space(character);
  };
  while (ends != Ends::kRight && !text.empty()) {
    size_t at = 0;
    const char32_t character = next_character(text, at);
    if (!strips(character, text.substr(0, at))) break;
    text.remove_prefix(at);
  }
  while (ends != Ends::kLeft && !text.empty()) {
    size_t at = text.size();
    const char32_t character = previous_character(text, at);
    if (!strips(character, text.substr(at))) break;
    text = text.substr(0, at);
  }
  return text;
}

Value substring(const MarkedText& text, std::string_view part, Budget& budget) {
  budget.spend(kStringOverhead);
  const size_t begin = part.data() - text.str().data();
  Writer writer(budget);
  writer.write(text, begin, begin + part.size());
  return writer.take();
}

Value split(const MarkedText& text, std::optional<std::string_view> separator, int64_t limit, bool from_right,
            Budget& budget) {
  require(!separator || !separator->empty(), "cannot split at an empty separator");
  budget.spend(text.size());
  List parts;
  for (std::string_view rest = text.str();;) {
    if (!separator) {
      rest = strip(rest, from_right ? Ends::kRight : Ends::kLeft);
      if (rest.empty()) break;
    }
    const auto [at, length] = find_separator(rest, separator, from_right);
    if (at == kNowhere || std::ssize(parts.items) == limit) {
      parts.items.push_back(substring(text, rest, budget));
      break;
    }
    const std::string_view left = rest.substr(0, at);
    const std::string_view right = rest.substr(at + length);
    parts.items.push_back(substring(text, from_right ? right : left, budget));
    rest = from_right ? left : right;
  }
  if (from_right) std::ranges::reverse(parts.items);
  return parts;
}

Value split_lines(const MarkedText& text, Budget& budget) {
  const std::string_view all = text.str();
  List lines;
  size_t begin = 0;
  for (size_t at = 0; at < all.size();) {
    const size_t end = at;
    if (!is_line_break(next_character(all, at))) continue;
    if (all.substr(end).starts_with("\r\n")) ++at;
    lines.items.push_back(substring(text, all.substr(begin, end - begin), budget));
    begin = at;
  }
  if (begin < all.size()) lines.items.push_back(substring(text, all.substr(begin), budget));
  return lines;
}

Value replace(const MarkedText& text, std::string_view from, const MarkedText& to, int64_t limit,
              Budget& budget) {
  require(!from.empty(), "replacing the empty string is not supported");
  budget.spend(text.size());
  Writer writer(budget);
  size_t begin = 0;
  for (int64_t count = 0; count != limit; ++count) {
    const size_t at = text.str().find(from, begin);
    if (at == kNowhere) break;
    writer.write(text, begin, at);
    writer.write(to);
    begin = at + from.size();
  }
  writer.write(text, begin, text.size());
  return writer.take();
}

Value change_case(const MarkedText& text, Case to, Budget& budget) {
  Writer writer(budget);
  char32_t previous = 0;
  for (size_t at = 0; at < text.size();) {
    const size_t begin = at;
    const char32_t character = next_character(text.str(), at);
    const bool raise = to == Case::kUpper || (begin == 0 && to != Case::kLower) || starts_word(to, previous);
    std::string changed;
    if (raise && character == U'ß') {
      changed = to == Case::kUpper || to == Case::kJinjaTitle ? "SS" : "Ss";
    } else {
      append_character(
          changed, (raise ? utf8proc_toupper : utf8proc_tolower)(static_cast<utf8proc_int32_t>(character)));
    }
    writer.write(changed, text.any_quoted(begin, at));
    previous = character;
  }
  return writer.take();
}

}  // namespace baleen::jinja
