#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "cli/command.h"

namespace baleen {
namespace {

constexpr size_t kWidth = 100;

std::string wrap(std::string_view text, size_t indent) {
  std::string lines;
  while (!text.empty()) {
    const size_t room = kWidth - indent;
    const size_t end = text.size() <= room ? text.size() : std::min(text.rfind(' ', room), text.size());
    lines += fmt::format("{:{}}{}\n", "", indent, text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return lines;
}

// Flags that are not honoured are listed by reason.
std::string others(const Command& command, Flag::Status status) {
  std::vector<std::pair<std::string_view, std::string>> reasons;
  for (const FlagGroup& group : command.groups) {
    for (const Flag& flag : group.flags) {
      if (flag.status != status) continue;
      auto reason = std::ranges::find(reasons, flag.help, [](const auto& entry) { return entry.first; });
      if (reason == reasons.end()) reason = reasons.emplace(reason, flag.help, "");
      reason->second += fmt::format("{} ", flag.names);
    }
  }
  std::string text;
  for (const auto& [why, names] : reasons)
    text += wrap(fmt::format("Because {}:", why), 2) + wrap(names.substr(0, names.size() - 1), 6);
  return text;
}

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      diagonal = std::exchange(
          row[j], std::min({row[j] + 1, row[j - 1] + 1, diagonal + (letter == b[j - 1] ? 0 : 1)}));
    }
  }
  return row.back();
}

}  // namespace

std::string help_text(const Command& command) {
  std::string text =
      fmt::format("Usage: baleen {} {}{}[FLAGS]\n\n", command.name, command.takes_model ? "[MODEL] " : "",
                  command.operand.name.empty() ? "" : fmt::format("{} ", command.operand.name));
  const std::string model = fmt::format(" MODEL is a folder or a hub name, by default {}.", kDefaultModel);
  text += wrap(fmt::format("{}.{}", command.summary, command.takes_model ? model : ""), 0);
  for (const FlagGroup& group : command.groups) {
    std::string entries;
    for (const Flag& flag : group.flags) {
      if (flag.status != Flag::Status::kHonoured) continue;
      entries += fmt::format("  {}{}{}\n{}", fmt::join(flag.spellings(), ", "), flag.is_switch() ? "" : " ",
                             flag.value, wrap(flag.help, 6));
    }
    if (!entries.empty()) text += fmt::format("\n{}\n{}", group.title, entries);
  }
  for (const auto& [status, title] :
       {std::pair{Flag::Status::kNoEffect, "Accepted, and logged as having no effect"},
        {Flag::Status::kRefused, "Refused, unless the value asks for nothing (such as a size of 1)"}}) {
    if (const std::string entries = others(command, status); !entries.empty())
      text += fmt::format("\n{}\n{}", title, entries);
  }
  return text;
}

std::string suggestion(std::string_view word, std::span<const std::string> candidates) {
  word = word.substr(0, 100);
  const auto distance = [&](const std::string& candidate) { return edit_distance(word, candidate); };
  const auto nearest = std::ranges::min_element(candidates, {}, distance);
  const bool near = nearest != candidates.end() && distance(*nearest) <= std::max<size_t>(2, word.size() / 4);
  return near ? fmt::format("; did you mean {}?", *nearest) : "";
}

}  // namespace baleen
