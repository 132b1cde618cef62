#include "text/jinja/printing.h"

#include <utf8proc.h>

#include <algorithm>
#include <cmath>

#include "text/jinja/operators.h"
#include "text/utf8.h"

namespace baleen::jinja {
namespace {

// fmt, like Python, prints the shortest digits that read back, and switches to an exponent at the same sizes.
std::string number_text(const Value& value) {
  if (!value.is<double>()) return std::to_string(value.integer());
  std::string text = fmt::format("{}", value.number());
  if (text.find_first_not_of("-0123456789") == std::string::npos) text += ".0";
  return text;
}

// `escape` gives a character's replacement, or nothing to keep it.
template <class Escape>
void print_quoted(const MarkedText& text, std::string_view quote, Writer& writer, Escape escape) {
  writer.write(quote);
  size_t written = 0;
  for (size_t at = 0; at < text.size();) {
    const size_t begin = at;
    const std::string escaped = escape(next_character(text.str(), at));
    if (escaped.empty()) continue;
    writer.write(text, written, begin);
    writer.write(escaped, text.any_quoted(begin, at));
    written = at;
  }
  writer.write(text, written, text.size());
  writer.write(quote);
}

std::string shared_escape(char32_t character, char quote) {
  if (character == '\\' || character == static_cast<char32_t>(quote))
    return {'\\', static_cast<char>(character)};
  return character == '\n' ? "\\n" : character == '\r' ? "\\r" : character == '\t' ? "\\t" : "";
}

std::string python_escape(char32_t character, char quote) {
  if (std::string escaped = shared_escape(character, quote); !escaped.empty()) return escaped;
  const auto code = static_cast<utf8proc_int32_t>(character);
  const auto category = utf8proc_category(code);
  // The categories end with the separators and the controls.
  if (character == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS)) return {};
  if (code <= 0xFF) return fmt::format("\\x{:02x}", code);
  return code <= 0xFFFF ? fmt::format("\\u{:04x}", code) : fmt::format("\\U{:08x}", code);
}

std::string json_escape(char32_t character, bool ensure_ascii) {
  if (std::string escaped = shared_escape(character, '"'); !escaped.empty()) return escaped;
  if (character == '\b' || character == '\f') return character == '\b' ? "\\b" : "\\f";
  if (character >= ' ' && (character < 0x7F || !ensure_ascii)) return {};
  const auto code = static_cast<uint32_t>(character);
  if (code <= 0xFFFF) return fmt::format("\\u{:04x}", code);
  return fmt::format("\\u{:04x}\\u{:04x}", 0xD800 + ((code - 0x10000) >> 10), 0xDC00 + (code & 0x3FF));
}

void print_repr(const Value& value, Writer& writer) {
  writer.budget().step();
  std::string_view separator;
  if (const auto* text = value.as<MarkedText>()) {
    const bool doubled =
        text->str().find('\'') != std::string::npos && text->str().find('"') == std::string::npos;
    const std::string_view quote = doubled ? "\"" : "'";
    print_quoted(*text, quote, writer,
                 [&](char32_t character) { return python_escape(character, quote[0]); });
  } else if (const auto* list = value.as<List>()) {
    const bool tuple = list->kind == List::Kind::kTuple;
    writer.write(tuple ? "(" : "[");
    for (const Value& item : list->items) {
      writer.write(std::exchange(separator, ", "));
      print_repr(item, writer);
    }
    writer.write(!tuple ? "]" : list->items.size() == 1 ? ",)" : ")");
  } else if (const auto* dict = value.as<Dict>()) {
    writer.write("{");
    for (const auto& [key, item] : dict->entries) {
      writer.write(std::exchange(separator, ", "));
      print_repr(key, writer);
      writer.write(": ");
      print_repr(item, writer);
    }
    writer.write("}");
  } else if (value.is<bool>()) {
    writer.write(value.truthy() ? "True" : "False");
  } else if (value.is_number()) {
    writer.write(number_text(value));
  } else if (value.is<None>() || value.is<Undefined>()) {
    writer.write(value.is<None>() ? "None" : "Undefined");
  } else {
    fail("cannot print {}", value.describe());
  }
}

class JsonPrinter {
 public:
  JsonPrinter(const JsonStyle& style, Writer& writer) : style_(style), writer_(writer) {}

  void print(const Value& value) {
    writer_.budget().step();
    if (const auto* text = value.as<MarkedText>()) {
      print_quoted(*text, "\"", writer_,
                   [&](char32_t character) { return json_escape(character, style_.ensure_ascii); });
    } else if (const auto* list = value.as<List>()) {
      print_members("[", "]", list->items, [&](const Value& item) { print(item); });
    } else if (const auto* dict = value.as<Dict>()) {
      print_dict(*dict);
    } else {
      writer_.write(scalar(value));
    }
  }

 private:
  static std::string scalar(const Value& value) {
    if (value.is<None>()) return "null";
    if (value.is<bool>()) return value.truthy() ? "true" : "false";
    if (!value.is_number()) fail("cannot write {} as JSON", value.describe());
    if (std::isfinite(value.number())) return number_text(value);
    return std::isnan(value.number()) ? "NaN" : value.number() > 0 ? "Infinity" : "-Infinity";
  }

  void print_dict(const Dict& dict) {
    auto entries = dict.entries;
    if (style_.sort_keys) {
      std::ranges::stable_sort(
          entries, [&](const auto& a, const auto& b) { return less(a.first, b.first, writer_.budget()); });
    }
    print_members("{", "}", entries, [&](const std::pair<Value, Value>& entry) {
      print(entry.first.is<MarkedText>() ? entry.first : literal(scalar(entry.first)));
      writer_.write(style_.key_separator, true);
      print(entry.second);
    });
  }

  template <class Members, class Print>
  void print_members(std::string_view open, std::string_view close, const Members& members,
                     Print print_member) {
    writer_.write(open);
    ++level_;
    std::string_view separator;
    for (const auto& member : members) {
      writer_.write(std::exchange(separator, style_.item_separator), true);  // the style may be the client's
      new_line();
      print_member(member);
    }
    --level_;
    if (!members.empty()) new_line();
    writer_.write(close);
  }

  void new_line() {
    if (!style_.indent) return;
    writer_.write("\n");
    for (int level = 0; level < level_; ++level) writer_.write(*style_.indent, true);
  }

  const JsonStyle& style_;
  Writer& writer_;
  int level_ = 0;
};

}  // namespace

void print(const Value& value, Writer& writer) {
  if (const auto* text = value.as<MarkedText>()) {
    writer.write(*text);
  } else if (!value.is<Undefined>()) {
    print_repr(value, writer);
  }
}

Value to_text(const Value& value, Budget& budget) {
  if (value.is<MarkedText>()) return value;
  Writer writer(budget);
  print(value, writer);
  return writer.take();
}

void print_json(const Value& value, const JsonStyle& style, Writer& writer) {
  JsonPrinter(style, writer).print(value);
}

}  // namespace baleen::jinja
