#include "cli/launch/variables.h"

#include <algorithm>

namespace baleen::launch {

const char* name_of(Tier tier) {
  return tier == Tier::kInherited ? "inherited" : tier == Tier::kRecipe ? "recipe" : "submission";
}

Variables::Variables(const Options& options) {
  for (const std::string& entry : options.environment) {
    if (const size_t equals = entry.find('='); equals != std::string::npos)
      inherited_.emplace(entry.substr(0, equals), entry.substr(equals + 1));
  }
  for (const auto& [name, text] : inherited_) values_[name] = {text, Tier::kInherited, "inherited"};
  for (const std::string& entry : options.variables) {
    const std::string name = entry.substr(0, entry.find('='));
    if (!is_variable_name(name)) misuse("-e takes NAME=VALUE, and {:.80?} is not a variable's name", name);
    if (name == entry && !inherited_.contains(name))
      misuse("-e {:.80} needs =VALUE, as it has none here", name);
    values_[name] = {name == entry ? inherited_.at(name) : entry.substr(name.size() + 1), Tier::kSubmission,
                     "submission"};
  }
}

Words Variables::add(const Recipe& recipe) {
  Words changed;
  for (const auto& [name, setting] : recipe.env) {
    Value& value = values_[name];
    if (value.tier == Tier::kSubmission) continue;
    if (inherited_.contains(name) && value.text != setting.value) changed.push_back(name);
    value = {setting.value, Tier::kRecipe, setting.origin};
  }
  return changed;
}

std::optional<Argument> Variables::find(std::initializer_list<std::string> names) const {
  auto best = values_.end();
  for (const std::string& name : names) {
    const auto entry = values_.find(name);
    if (entry == values_.end() || entry->second.text.empty()) continue;
    if (best == values_.end() || entry->second.tier > best->second.tier) best = entry;
  }
  if (best == values_.end()) return std::nullopt;
  found_.insert(best->first);
  return Argument{fmt::format("{} ({})", best->first, best->second.origin), {best->second.text}};
}

Environment Variables::passed() const {
  Environment environment;
  for (const auto& [name, value] : values_) {
    if (value.tier != Tier::kInherited) environment[name] = value.text;
  }
  return environment;
}

std::map<std::string, Variables::Value> Variables::in_use() const {
  std::map<std::string, Value> used = values_;
  std::erase_if(used, [&](const auto& entry) {
    return entry.second.tier == Tier::kInherited && !found_.contains(entry.first);
  });
  return used;
}

bool is_secret(std::string_view name) {
  const std::string padded = fmt::format("_{}_", name);
  return std::ranges::any_of(std::array{"_KEY_", "_SECRET_", "_TOKEN_", "_PASSWORD_"},
                             [&](const char* part) { return padded.find(part) != std::string::npos; });
}

Words entries_of(const Environment& environment) {
  Words entries;
  for (const auto& [name, value] : environment) entries.push_back(fmt::format("{}={}", name, value));
  return entries;
}

}  // namespace baleen::launch
