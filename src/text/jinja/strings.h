#pragma once

// Python's string operations, on text that keeps its marks.

#include <cstdint>
#include <optional>
#include <string_view>

#include "text/jinja/budget.h"
#include "text/jinja/value.h"

namespace baleen::jinja {

// Builds a string within the budget.
class Writer {
 public:
  explicit Writer(Budget& budget) : budget_(budget) {}

  void write(std::string_view text, bool quoted = false);
  void write(const MarkedText& text) { write(text, 0, text.size()); }
  void write(const MarkedText& text, size_t begin, size_t end);
  MarkedText take() { return std::move(text_); }
  Budget& budget() { return budget_; }

 private:
  Budget& budget_;
  MarkedText text_;
};

// str.isspace, which takes four control characters more than Unicode does.
bool is_space(char32_t character);

enum class Ends : uint8_t { kLeft, kRight, kBoth };
// What is left without the white space, or else without any of `characters`, at those ends.
std::string_view strip(std::string_view text, Ends ends, std::optional<std::string_view> characters = {});

// `part` must lie inside `text`.
Value substring(const MarkedText& text, std::string_view part, Budget& budget);

// At `separator`, or without one at runs of white space. A negative `limit` is none.
Value split(const MarkedText& text, std::optional<std::string_view> separator, int64_t limit, bool from_right,
            Budget& budget);
Value split_lines(const MarkedText& text, Budget& budget);
Value replace(const MarkedText& text, std::string_view from, const MarkedText& to, int64_t limit,
              Budget& budget);

// Python's str.title starts a word after anything but a letter, and Jinja's filter after white space, a
// hyphen or an opening bracket.
enum class Case : uint8_t { kLower, kUpper, kCapital, kPythonTitle, kJinjaTitle };
Value change_case(const MarkedText& text, Case to, Budget& budget);

}  // namespace baleen::jinja
