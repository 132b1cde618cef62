#include "text/marked_text.h"

#include <algorithm>

namespace baleen {
namespace {

using Ranges = std::vector<MarkedText::Range>;

Ranges::const_iterator first_ending_after(const Ranges& ranges, size_t at) {
  return std::ranges::upper_bound(ranges, at, {}, &MarkedText::Range::end);
}

}  // namespace

MarkedText MarkedText::quoted(std::string text) {
  MarkedText result(std::move(text));
  if (result.size() > 0) result.quotes_.push_back({0, result.size()});
  return result;
}

bool MarkedText::any_quoted(size_t begin, size_t end) const {
  const auto range = first_ending_after(quotes_, begin);
  return begin < end && range != quotes_.end() && range->begin < end;
}

void MarkedText::append(std::string_view text, bool is_quoted) {
  if (is_quoted && !text.empty()) {
    if (quotes_.empty() || quotes_.back().end != size()) quotes_.push_back({size(), size()});
    quotes_.back().end += text.size();
  }
  text_ += text;
}

void MarkedText::append(const MarkedText& other, size_t begin, size_t end) {
  const std::string_view source = other.text_;
  for (auto range = first_ending_after(other.quotes_, begin);
       range != other.quotes_.end() && range->begin < end; ++range) {
    const size_t from = std::max(begin, range->begin);
    const size_t to = std::min(end, range->end);
    append(source.substr(begin, from - begin));
    append(source.substr(from, to - from), true);
    begin = to;
  }
  append(source.substr(begin, end - begin));
}

MarkedText MarkedText::slice(size_t begin, size_t end) const {
  MarkedText result;
  result.append(*this, begin, end);
  return result;
}

}  // namespace baleen
