#pragma once

#include <cstddef>
#include <string>

namespace baleen {

inline constexpr size_t kMiB = size_t{1} << 20;
inline constexpr size_t kGiB = size_t{1} << 30;

// "512 B", "1.50 GiB".
std::string format_bytes(size_t bytes);

}  // namespace baleen
