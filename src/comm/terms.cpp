#include "comm/terms.h"

#include <algorithm>

namespace baleen {
namespace {

std::string value_of(const TermList& terms, const std::string& name) {
  const auto term = std::ranges::find(terms, name, &TermList::value_type::first);
  return term == terms.end() ? "not set" : term->second;
}

}  // namespace

std::vector<Difference> differences(const TermList& here, const TermList& there) {
  std::vector<Difference> found;
  const auto compare = [&](Difference pair) {
    if (pair.here == kAnyValue || pair.there == kAnyValue) return;
    if (pair.here != pair.there && found.size() < kMaxDifferences &&
        std::ranges::count(found, pair.name, &Difference::name) == 0) {
      found.push_back(std::move(pair));
    }
  };
  for (const auto& [name, value] : here) compare({name, value, value_of(there, name)});
  for (const auto& [name, value] : there) compare({name, value_of(here, name), value});
  return found;
}

std::string printable(std::string text, size_t longest) {
  if (text.size() > longest) text.replace(longest, std::string::npos, "...");
  std::ranges::replace_if(text, [](unsigned char c) { return c < ' ' || c == 0x7F; }, '?');
  return text;
}

}  // namespace baleen
