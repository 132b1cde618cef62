#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cli/flags.h"

namespace baleen {

struct Command {
  struct StandIn {
    std::string_view name;
    std::string_view flag;
  };

  std::string_view name;  // one word or two
  std::string_view summary;
  std::vector<FlagGroup> groups;
  void (*run)(Settings settings, const Log& log);
  bool takes_model = true;
  StandIn operand;  // or else the words that follow no flag are these
  std::vector<StandIn>
      variables;  // count where their flags are not given, and a later one outranks an earlier
};

// Reads what follows the command's name, then `environment`, whose entries are NAME=VALUE. A flag given twice
// keeps its last value, except that lists and JSON objects add up. Throws Error.
Settings parse_settings(const Command& command, std::span<const std::string> words,
                        std::span<const std::string> environment = {});

// The first spelling of each flag among the words, with its last value. Throws Error for a word or a value
// that is wrong whatever else is given.
std::map<std::string_view, Argument> flags_in(const Command& command, std::span<const std::string> words);

std::string help_text(const Command& command);
// Every flag of every command, as the Markdown of docs/flags.md.
std::string flag_reference(std::span<const Command> commands);

// "; did you mean X?" for the nearest candidate, or nothing if none is near.
std::string suggestion(std::string_view word, std::span<const std::string> candidates);

}  // namespace baleen
