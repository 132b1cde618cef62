#include <fmt/ranges.h>

#include <algorithm>

#include "cli/command.h"

namespace baleen {
namespace {

// A group of flags, and the commands that take it.
struct Section {
  std::string_view title;
  std::string table;
  std::vector<std::string_view> commands;
};

std::string_view prefix_for(Flag::Status status) {
  switch (status) {
    case Flag::Status::kHonoured:
      return "";
    case Flag::Status::kNoEffect:
      return "**No effect:** ";
    case Flag::Status::kRefused:
      return "**Refused:** ";
  }
  return "";
}

std::string table_of(const FlagGroup& group) {
  std::string table = "| Flag | Value | Meaning |\n| --- | --- | --- |\n";
  for (const Flag& flag : group.flags) {
    table += fmt::format("| `{}` | {} | {}{} |\n", fmt::join(flag.spellings(), "`, `"), flag.value,
                         prefix_for(flag.status), flag.help);
  }
  return table;
}

}  // namespace

std::string flag_reference(std::span<const Command> commands) {
  std::vector<Section> sections;
  for (const Command& command : commands) {
    for (const FlagGroup& group : command.groups) {
      const std::string table = table_of(group);
      auto section = std::ranges::find(sections, table, &Section::table);
      if (section == sections.end()) section = sections.insert(section, {group.title, table});
      section->commands.push_back(command.name);
    }
  }

  std::string page =
      "# Flags\n\n"
      "`./run --flags > docs/flags.md` writes this page from the option table. [The command line](cli.md)\n"
      "explains the commands, the layouts and the ways to write a flag.\n\n"
      "A flag with no value is a switch. One marked **No effect** is accepted and logged. One marked "
      "**Refused**\n"
      "stops the command before a weight is read, unless its value asks for nothing, such as a size of 1.\n";
  for (const auto& [title, table, names] : sections)
    page += fmt::format("\n## {}\n\nFor `{}`.\n\n{}", title, fmt::join(names, "`, `"), table);
  return page;
}

}  // namespace baleen
