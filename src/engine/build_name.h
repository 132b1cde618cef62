#pragma once

#include <string_view>

namespace baleen {

// The version, a plus sign, and a digest of the sources and compilers: "0.1.0+3fa91c07d2b4".
std::string_view build_name();

}  // namespace baleen
