#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace baleen {

struct ConfigEntry {
  std::string key;
  std::vector<std::string> values;  // a scalar, a list's scalars, or a mapping as JSON
  int line = 0;
};

// Reads the YAML mapping of --config, in the file's order. Throws Error, naming the file and the line.
std::vector<ConfigEntry> read_config_file(const std::filesystem::path& path);

}  // namespace baleen
