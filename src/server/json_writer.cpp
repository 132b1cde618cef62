#include "server/json_writer.h"

#include <fmt/format.h>

#include <cmath>

#include "text/utf8.h"

namespace baleen {

JsonWriter& JsonWriter::key(std::string_view name) {
  value(name);
  text_ += ':';
  after_value_ = false;
  return *this;
}

JsonWriter& JsonWriter::value(std::string_view text) {
  separate();
  text_ += '"';
  if (is_utf8(text)) {
    append_escaped(text);
  } else {
    append_escaped(repair_utf8(text));
  }
  text_ += '"';
  return *this;
}

JsonWriter& JsonWriter::value(double number) {
  if (!std::isfinite(number)) return value(nullptr);
  std::string text = fmt::to_string(number);
  // Typed clients tell integers from reals by their spelling.
  if (text.find_first_of(".e") == std::string::npos) text += ".0";
  return literal(text);
}

JsonWriter& JsonWriter::value(std::span<const TokenId> tokens) {
  begin_array();
  for (const TokenId token : tokens) value(token);
  return end_array();
}

JsonWriter& JsonWriter::begin(char bracket) {
  separate();
  text_ += bracket;
  after_value_ = false;
  return *this;
}

JsonWriter& JsonWriter::end(char bracket) {
  text_ += bracket;
  after_value_ = true;
  return *this;
}

JsonWriter& JsonWriter::literal(std::string_view text) {
  separate();
  text_ += text;
  return *this;
}

void JsonWriter::separate() {
  if (std::exchange(after_value_, true)) text_ += ',';
}

void JsonWriter::append_escaped(std::string_view text) {
  for (size_t at = 0; at < text.size();) {
    const size_t start = at;
    const char32_t c = static_cast<unsigned char>(text[at]) < 0x80 ? text[at++] : next_character(text, at);
    if (c == '"' || c == '\\') {
      text_ += '\\';
      text_ += static_cast<char>(c);
    } else if (c == '\n') {
      text_ += "\\n";
    } else if (c < 0x20 || (c >= 0x7F && c <= 0x9F) || c == 0x2028 || c == 0x2029) {
      // JSON allows the later ones as they are, but some clients split a stream into lines at them.
      text_ += fmt::format("\\u{:04x}", static_cast<unsigned>(c));
    } else {
      text_.append(text, start, at - start);
    }
  }
}

}  // namespace baleen
