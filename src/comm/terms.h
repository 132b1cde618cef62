#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace baleen {

// Names and values that two processes must agree on.
using TermList = std::vector<std::pair<std::string, std::string>>;

// A value that agrees with any other, for a term that means nothing to one process.
inline constexpr std::string_view kAnyValue = "(any)";

struct Difference {
  std::string name;
  std::string here;
  std::string there;
};

inline constexpr size_t kMaxDifferences = 32;

// The first few. A term that one side lacks is "not set" there.
std::vector<Difference> differences(const TermList& here, const TermList& there);

// Another process's words, fit for a log.
std::string printable(std::string text, size_t longest = 200);

}  // namespace baleen
