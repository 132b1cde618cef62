#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace baleen {

// Text that remembers which of its bytes are quoted, that is, came from a client and not from the prompt
// format. The tokenizer never makes a control token of quoted bytes.
class MarkedText {
 public:
  struct Range {
    size_t begin = 0;
    size_t end = 0;
  };

  MarkedText() = default;
  explicit MarkedText(std::string text) : text_(std::move(text)) {}
  static MarkedText quoted(std::string text);

  const std::string& str() const { return text_; }
  size_t size() const { return text_.size(); }
  // In order, neither empty nor touching.
  const std::vector<Range>& quotes() const { return quotes_; }
  bool any_quoted(size_t begin, size_t end) const;

  void append(std::string_view text, bool is_quoted = false);
  void append(const MarkedText& other) { append(other, 0, other.size()); }
  void append(const MarkedText& other, size_t begin, size_t end);
  MarkedText slice(size_t begin, size_t end) const;

 private:
  std::string text_;
  std::vector<Range> quotes_;
};

}  // namespace baleen
