#pragma once

#include <map>
#include <string>
#include <string_view>

namespace baleen {

// The top-level constants of a Python file that are strings, read as data: nothing is run. A value may be
// made of literals, brackets, `+` and earlier constants. The entries of a dictionary are called "NAME.key".
// All else in the file is passed over.
std::map<std::string, std::string, std::less<>> read_python_strings(std::string_view source);

}  // namespace baleen
