#pragma once

#include <map>
#include <set>

#include "cli/argument.h"
#include "cli/launch/recipe.h"

namespace baleen::launch {

using Environment = std::map<std::string, std::string>;

// In rising precedence.
enum class Tier : uint8_t { kInherited, kRecipe, kSubmission };
const char* name_of(Tier tier);

// The three tiers of variables. They steer the launch, and all but the inherited are set for every process.
class Variables {
 public:
  struct Value {
    std::string text;
    Tier tier = Tier::kInherited;
    std::string origin;
  };

  // Throws UsageError.
  explicit Variables(const Options& options);
  // Returns the names whose inherited values it changes.
  Words add(const Recipe& recipe);

  // The one in the highest tier, and among equals the first. An empty value counts as none.
  std::optional<Argument> find(std::initializer_list<std::string> names) const;

  const Environment& inherited() const { return inherited_; }
  Environment passed() const;
  // Those that are passed, and the inherited ones that `find` has given.
  std::map<std::string, Value> in_use() const;

 private:
  Environment inherited_;
  std::map<std::string, Value> values_;
  mutable std::set<std::string> found_;
};

// By its name. Such a value goes into no log, report or command line.
bool is_secret(std::string_view name);
Words entries_of(const Environment& environment);

}  // namespace baleen::launch
