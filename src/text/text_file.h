#pragma once

#include <cstddef>
#include <filesystem>
#include <string>

namespace baleen {

// A UTF-8 file's text, less any byte-order mark. Throws Error, naming the file, if it cannot be read, is
// larger than `max_bytes` or is in another encoding.
std::string read_text_file(const std::filesystem::path& path, size_t max_bytes);

}  // namespace baleen
