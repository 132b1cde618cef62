#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <map>

#include "cli/command.h"
#include "cli/config_file.h"
#include "cli/json_argument.h"

namespace baleen {
namespace {

// Negative numbers are values.
bool looks_like_flag(std::string_view word) {
  return word.size() > 1 && word[0] == '-' &&
         (word[1] == '-' || std::isalpha(static_cast<unsigned char>(word[1])) != 0);
}

struct Match {
  const Flag* flag = nullptr;
  const FlagGroup* group = nullptr;
  bool negated = false;
  std::string name;  // in full
  std::string path;  // the dotted key, if any
};

// Every spelling that a command takes.
class Names {
 public:
  explicit Names(const Command& command) {
    for (const FlagGroup& group : command.groups) {
      for (const Flag& flag : group.flags) {
        for (const std::string_view name : flag.spellings()) {
          add({.flag = &flag, .group = &group, .name = std::string(name)});
          if (!flag.is_switch() || !name.starts_with("--")) continue;
          add({.flag = &flag,
               .group = &group,
               .negated = true,
               .name = fmt::format("--no-{}", name.substr(2))});
        }
      }
    }
  }

  Match find(std::string_view spelling) const {
    const size_t dot = spelling.find('.');
    std::string name(spelling.substr(0, dot));
    std::ranges::replace(name, '_', '-');
    Match match = matches_.contains(name) ? matches_.at(name) : complete(name);
    if (dot != std::string_view::npos) {
      match.path = spelling.substr(dot + 1);
      if (!match.flag->is_json() || match.path.empty()) misuse("{} has no key {:?}", match.name, match.path);
    }
    return match;
  }

 private:
  void add(const Match& match) {
    require(matches_.emplace(match.name, match).second, "the option table has {} twice", match.name);
  }

  Match complete(const std::string& prefix) const {
    std::vector<std::string> all;
    std::vector<std::string> longer;
    for (const auto& entry : matches_) {
      all.push_back(entry.first);
      if (prefix.size() > 2 && prefix.starts_with("--") && entry.first.starts_with(prefix))
        longer.push_back(entry.first);
    }
    if (longer.empty()) misuse("unknown flag {:.80}{}", prefix, suggestion(prefix, all));
    const Match& first = matches_.at(longer[0]);
    const auto same = [&](const std::string& name) {
      return matches_.at(name).flag == first.flag && matches_.at(name).negated == first.negated;
    };
    if (!std::ranges::all_of(longer, same))
      misuse("{} could mean {:.300}", prefix, fmt::to_string(fmt::join(longer, ", ")));
    return first;
  }

  std::map<std::string, Match> matches_;
};

struct Given {
  Match match;
  Argument argument;
};

Given given_as(Match match, std::string_view place, std::vector<std::string> values) {
  Argument argument{.name = match.name + std::string(place), .values = std::move(values)};
  if (match.flag->is_switch()) argument.values = {argument.on() != match.negated ? "true" : "false"};
  if (!match.flag->is_list()) argument.text();
  return {std::move(match), std::move(argument)};
}

std::vector<Given> read_words(const Command& command, const Names& names,
                              std::span<const std::string> words) {
  std::vector<Given> all;
  for (size_t at = 0; at < words.size();) {
    const std::string& word = words[at++];
    if (!looks_like_flag(word)) {
      if (!command.takes_model && command.operand.flag.empty())
        misuse("{} takes no MODEL, and {:.80?} follows no flag", command.name, word);
      all.push_back(given_as(names.find(command.takes_model ? "--model" : command.operand.flag), "", {word}));
      continue;
    }
    const size_t equals = word.find('=');
    Match match = names.find(word.substr(0, equals));
    const Flag& flag = *match.flag;
    const auto value_follows = [&] { return at < words.size() && !looks_like_flag(words[at]); };
    std::vector<std::string> values;
    if (equals != std::string::npos) {
      values.push_back(word.substr(equals + 1));
    } else if (flag.one_at_a_time && at < words.size()) {
      values.push_back(words[at++]);
    } else if (flag.is_switch()) {
      values.push_back(value_follows() && !boolean_spelling(words[at]).empty() ? words[at++] : "true");
    } else {
      while (value_follows() && (flag.is_list() || values.empty())) values.push_back(words[at++]);
      if (values.empty()) misuse("{} needs a value: {}", match.name, flag.value);
    }
    all.push_back(given_as(std::move(match), "", std::move(values)));
  }
  return all;
}

bool is_flag(const Given& given, std::string_view first_name) {
  return given.match.flag->spellings()[0] == first_name;
}

std::vector<Given> read_file(const Names& names, const std::string& path) {
  std::vector<Given> all;
  for (ConfigEntry& entry : read_config_file(path)) {
    const std::string place = fmt::format(" ({}, line {})", path, entry.line);
    Match match;
    try {
      match = names.find(entry.key.starts_with('-') ? entry.key : "--" + entry.key);
    } catch (const UsageError& error) {
      misuse("{}, line {}: {}", path, entry.line, error.what());
    }
    const auto same = [&](const Given& old) {
      return old.match.flag == match.flag && old.match.path == match.path;
    };
    if (std::ranges::any_of(all, same)) misuse("{}{} is given twice", match.name, place);
    all.push_back(given_as(std::move(match), place, std::move(entry.values)));
    if (is_flag(all.back(), "--config")) misuse("--config{} cannot name another file", place);
  }
  return all;
}

// Leaves one entry for each flag, in the order of their last appearances. Lists add up within `source` only,
// so that the command line replaces a file's.
void fold_in(std::vector<Given> source, std::vector<Given>& folded) {
  for (auto given = source.begin(); given != source.end(); ++given) {
    const Flag* flag = given->match.flag;
    const auto same = [&](const Given& other) { return other.match.flag == flag; };
    const auto old = std::ranges::find_if(folded, same);
    auto& values = given->argument.values;
    if (flag->is_json()) {
      values = {
          merge_json(old == folded.end() ? "" : old->argument.text(), given->argument, given->match.path)};
    } else if (flag->is_list() && std::any_of(source.begin(), given, same)) {
      values.insert(values.begin(), old->argument.values.begin(), old->argument.values.end());
    }
    if (old != folded.end()) folded.erase(old);
    folded.push_back(*given);
  }
}

// A stray word must not become the model, nor the model vanish into a list and the default be served instead.
void check_model(const std::vector<Given>& from_words, bool named_in_file) {
  const auto models =
      std::ranges::count_if(from_words, [](const Given& given) { return is_flag(given, "--model"); });
  if (models > 1) misuse("more than one MODEL was given; a value with spaces needs quotes");
  if (models > 0 || named_in_file) return;
  for (const auto& [match, argument] : from_words) {
    std::error_code ignored;
    const std::string& last = argument.values.back();
    if (argument.values.size() > 1 &&
        (last.find('/') != std::string::npos || std::filesystem::is_directory(last, ignored))) {
      misuse("{} takes a list, and its last value looks like the model; put MODEL before it", match.name);
    }
  }
}

std::vector<Given> read_variables(const Command& command, std::span<const std::string> environment) {
  std::vector<Given> found;
  std::vector<Command::StandIn> stand_ins = command.variables;
  stand_ins.push_back({"BALEEN_KERNEL_SET", "--kernel-set"});
  for (const auto& [name, spelling] : stand_ins) {
    const std::string prefix = fmt::format("{}=", name);
    const auto entry =
        std::ranges::find_if(environment, [&](const std::string& each) { return each.starts_with(prefix); });
    if (entry == environment.end() || *entry == prefix) continue;
    for (const FlagGroup& group : command.groups) {
      for (const Flag& flag : group.flags) {
        if (flag.spellings().front() != spelling) continue;
        std::string value = entry->substr(prefix.size());
        if (flag.is_switch() && !boolean_spelling(value).empty()) value = boolean_spelling(value);
        found.push_back({{.flag = &flag, .group = &group}, {std::string(name), {std::move(value)}}});
      }
    }
  }
  return found;
}

void read_environment(const Command& command, std::span<const std::string> environment, Settings& settings) {
  std::map<std::string, std::string> variables;
  for (const std::string& entry : environment) {
    const size_t equals = entry.find('=');
    if (equals < entry.size() - 1) variables.emplace(entry.substr(0, equals), entry.substr(equals + 1));
  }
  const auto take = [&](const char* name) {
    const auto variable = variables.extract(name);
    return variable ? variable.mapped() : std::string();
  };
  for (const char* name : {"BALEEN_API_KEY", "VLLM_API_KEY"}) {
    if (const std::string key = take(name); !key.empty() && settings.server.api_keys.empty())
      settings.server.api_keys = {key};
  }
  if (settings.server.admin_api_key.empty()) settings.server.admin_api_key = take("BALEEN_ADMIN_API_KEY");
  // They then pass to the servers, by rules of their own.
  if (command.name == "launch") return;
  if (const std::string secret = take("BALEEN_CLUSTER_SECRET");
      !secret.empty() && settings.model.node.secret.empty())
    settings.model.node.secret = checked_secret("BALEEN_CLUSTER_SECRET", secret);
  if (!command.takes_model) return;
  settings.deterministic |= take("VLLM_BATCH_INVARIANT") == "1";
  if (const std::string folder = take("SGLANG_EXPERT_DISTRIBUTION_RECORDER_DIR"); !folder.empty())
    settings.dump_folder = folder;
  const auto keep = [&](const char* name, RankFlags::Given& place) {
    if (const std::string value = take(name); !value.empty()) place = Argument{name, {value}};
  };
  keep("VLLM_ALL2ALL_BACKEND", settings.ranks.all2all_variable);
  keep("SGLANG_DEEPEP_NUM_MAX_DISPATCH_TOKENS_PER_RANK", settings.ranks.low_latency_rows);

  std::vector<std::string> unused;
  for (const auto& [name, value] : variables) {
    for (const std::string_view prefix : {"VLLM_", "SGLANG_", "SGL_", "MORI_", "HCCL_"}) {
      if (name.starts_with(prefix)) unused.push_back(name);
    }
  }
  if (!unused.empty())
    settings.notes.push_back(fmt::format("These variables have no effect here: {}", fmt::join(unused, ", ")));
}

}  // namespace

std::map<std::string_view, Argument> flags_in(const Command& command, std::span<const std::string> words) {
  std::map<std::string_view, Argument> flags;
  std::vector<Given> folded;
  fold_in(read_words(command, Names(command), words), folded);
  for (Settings unused; const Given& given : folded) {
    given.match.flag->apply(given.argument, unused);
    flags[given.match.flag->spellings().front()] = given.argument;
  }
  return flags;
}

Settings parse_settings(const Command& command, std::span<const std::string> words,
                        std::span<const std::string> environment) {
  const Names names(command);
  std::vector<Given> from_words = read_words(command, names, words);
  std::vector<Given> folded;
  fold_in(read_variables(command, environment), folded);
  for (const Given& given : from_words) {
    if (is_flag(given, "--config")) fold_in(read_file(names, given.argument.text()), folded);
  }
  if (command.takes_model) {
    check_model(from_words,
                std::ranges::any_of(folded, [](const Given& given) { return is_flag(given, "--model"); }));
  }
  fold_in(std::move(from_words), folded);

  // A launch line from elsewhere often has several faults, and should not take one run to find each.
  Settings settings;
  settings.model.command = command.name;
  settings.launch.words.assign(words.begin(), words.end());
  settings.launch.environment.assign(environment.begin(), environment.end());
  std::vector<std::string> faults;
  for (const Given& given : folded) {
    try {
      given.match.flag->apply(given.argument, settings);
    } catch (const Error& error) {
      faults.emplace_back(error.what());
    }
    if (given.match.group->concerns_loading && !is_flag(given, "--model"))
      settings.load_flags.push_back(given.match.name);
  }
  try {
    read_environment(command, environment, settings);
    if (!settings.lists_layouts()) resolve_ranks(settings);
    resolve_experts(settings);
  } catch (const UsageError& error) {
    faults.emplace_back(error.what());
  }
  for (const auto resolve : {resolve_hand_off, resolve_drafts}) {
    try {
      resolve(settings);
    } catch (const UsageError& error) {
      faults.emplace_back(error.what());
    }
  }
  if (settings.deterministic && settings.model.engine.reuse_generated_kv) {
    faults.emplace_back(
        "--reuse-generated-kv makes results depend on the cache, which --enable-deterministic-inference and "
        "VLLM_BATCH_INVARIANT rule out");
  }
  if (!faults.empty()) misuse("{}", fmt::join(faults, "\n  and "));
  return settings;
}

}  // namespace baleen
