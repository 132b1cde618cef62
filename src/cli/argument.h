#pragma once

#include <chrono>
#include <cstdint>
#include <initializer_list>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include "core/error.h"

namespace baleen {

// A fault in the command line itself, found before anything was done.
class UsageError : public Error {
 public:
  using Error::Error;
};

template <class... Args>
[[noreturn]] void misuse(fmt::format_string<Args...> format, Args&&... args) {
  throw UsageError(fmt::format(format, std::forward<Args>(args)...));
}

// What was given for one flag. The readers throw UsageError, naming the flag.
struct Argument {
  std::string name;  // as the user would recognise it: "--tp-size", "--port (in serve.yaml)"
  // One, except for a list. A switch has "true" or "false", and a JSON flag its whole object.
  std::vector<std::string> values;

  const std::string& text() const;                // not empty
  const std::vector<std::string>& texts() const;  // likewise, for a list
  bool on() const;
  double real(double min, double max) const;
  std::chrono::milliseconds seconds(double min, double max) const {
    return std::chrono::round<std::chrono::milliseconds>(std::chrono::duration<double>(real(min, max)));
  }
  // Takes vLLM's suffixes, k, m and g for powers of 1000 and K, M and G for powers of 1024, and also KB, KiB
  // and so on. A fraction may come before one.
  int64_t size(int64_t min, int64_t max = std::numeric_limits<int64_t>::max()) const;
  int integer(int min, int max = std::numeric_limits<int>::max()) const {
    return static_cast<int>(size(min, max));
  }
  std::vector<int> integers(int min) const;  // commas separate too
  // In any letter case.
  bool is(std::initializer_list<std::string_view> choices) const;
  size_t choice(std::initializer_list<std::string_view> choices) const;

  [[noreturn]] void invalid(std::string_view wanted) const;
  // For a value that means something to vLLM or SGLang, and cannot be honoured.
  [[noreturn]] void refuse(std::string_view why) const;
};

// "true" or "false", for the ways that shells, Python and YAML spell them, and otherwise empty.
std::string_view boolean_spelling(std::string_view word);

}  // namespace baleen
