#pragma once

// One model's entry in a models.yaml.

#include <map>

#include "cli/launch/options.h"

namespace baleen::launch {

// Some flags, and where they came from.
struct Piece {
  Words words;
  std::string origin;
};

struct Recipe {
  struct Setting {
    std::string value;
    std::string origin;
  };

  std::string name;
  std::string text;  // of its whole file
  std::map<std::string, Setting> env;
  std::map<std::string, Piece> flags;  // by key, such as base_flags or prefill.dp

  // In rising precedence. `mode` is tp or dp.
  std::vector<Piece> flags_of(const std::string& role, const std::string& mode) const;
  bool speaks_of(const std::string& mode) const;
};

// An empty path is the recipes that are built in, and an empty name a file's only one. Throws UsageError,
// with the line.
Recipe read_recipe(const std::string& path, const std::string& name);

bool is_variable_name(std::string_view name);

}  // namespace baleen::launch
