#include "cli/launch/recipe.h"

#include <fmt/ranges.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <set>

#include "cli/command.h"
#include "cli/launch/words.h"
#include "core/units.h"
#include "embedded/models.yaml.h"
#include "text/text_file.h"

namespace baleen::launch {
namespace {

// Aliases let a short file stand for a huge or endless one.
constexpr int kMostMerges = 256;
constexpr size_t kMostValueBytes = size_t{64} << 10;
constexpr size_t kMostBytes = kMiB;

struct Entry {
  YAML::Node key;
  YAML::Node value;
};
using Mapping = std::map<std::string, Entry>;

class Reader {
 public:
  explicit Reader(std::string file) : file_(std::move(file)) {}

  std::string place(const YAML::Mark& mark) const { return fmt::format("{}, line {}", file_, mark.line + 1); }

  Recipe read(const std::vector<YAML::Node>& documents, const std::string& name) {
    if (documents.empty()) misuse("{} has no recipes", file_);
    if (documents.size() > 1 && !documents[1].IsNull())
      refuse(documents[1], "a file can have only one document");
    const Mapping models = mapping_of({documents[0], documents[0]}, "the file");
    if (const auto version = models.find("_version");
        version != models.end() && text_of(version->second) != "1")
      refuse(version->second.key, "this baleen reads recipes of _version 1");
    Words names;
    for (const auto& [key, entry] : models) {
      if (!key.starts_with('_')) names.push_back(key);
    }
    recipe_.name = name.empty() && names.size() == 1 ? names[0] : name;
    if (std::ranges::count(names, recipe_.name) == 0) {
      misuse("{}; {} has {:.1000}",
             name.empty() ? "give --model or MODEL_NAME" : fmt::format("there is no recipe {:.100?}", name),
             file_, names.empty() ? "none" : fmt::to_string(fmt::join(names, ", ")));
    }
    read_model(models.at(recipe_.name));
    return std::move(recipe_);
  }

 private:
  [[noreturn]] void refuse(const YAML::Node& node, std::string_view why) const {
    misuse("{}: {}", place(node.Mark()), why);
  }

  // Its own keys outrank those that << brings in, and an earlier one of those a later.
  Mapping mapping_of(const Entry& entry, std::string_view what) {
    if (entry.value.IsNull()) return {};
    if (!entry.value.IsMap())
      refuse(entry.key, fmt::format("{:.100} must be a mapping of names to values", what));
    Mapping mapping;
    for (const auto& member : entry.value) {
      if (!member.first.IsScalar()) refuse(member.first, "a key must be plain text");
      if (!mapping.emplace(member.first.Scalar(), Entry{member.first, member.second}).second)
        refuse(member.first, fmt::format("{:.100} is given twice", member.first.Scalar()));
    }
    if (const auto merge = mapping.extract("<<")) {
      const auto& [key, value] = merge.mapped();
      for (const YAML::Node& source :
           value.IsSequence() ? std::vector<YAML::Node>(value.begin(), value.end()) : std::vector{value}) {
        if (++merges_ > kMostMerges)
          refuse(key, fmt::format("a recipe may take up to {} merges", kMostMerges));
        mapping.merge(mapping_of({key, source}, "what << merges"));
      }
    }
    return mapping;
  }

  // As it was written, so that 010, 1.10 and no stay themselves.
  std::string text_of(const Entry& entry) {
    if (entry.value.IsNull()) return {};
    if (!entry.value.IsScalar())
      refuse(entry.key, "the value must be text, a number or a boolean; put JSON in quotes");
    const std::string& text = entry.value.Scalar();
    if (text.find('\0') != std::string::npos) refuse(entry.key, "the value has a null character");
    if (text.size() > kMostValueBytes || (bytes_ += text.size()) > kMostBytes)
      refuse(entry.key, fmt::format("a value may take {}, and a recipe {}", format_bytes(kMostValueBytes),
                                    format_bytes(kMostBytes)));
    return text;
  }

  void read_flags(const std::string& name, const Entry& entry) {
    Piece& piece = recipe_.flags[name] = {.origin = fmt::format("{} ({})", name, place(entry.key.Mark()))};
    if (entry.value.IsSequence()) {
      for (const YAML::Node& word : entry.value) piece.words.push_back(text_of({entry.key, word}));
      return;
    }
    const std::string text = text_of(entry);
    try {
      piece.words = split_words(text);
    } catch (const Error& error) {
      refuse(entry.key, error.what());
    }
  }

  void require_among(const Entry& entry, const Words& keys) const {
    const std::string& key = entry.key.Scalar();
    if (std::ranges::count(keys, key) > 0) return;
    const std::string hint = suggestion(key.substr(0, 100), keys);
    refuse(entry.key,
           fmt::format("unknown key {:.100}{}", key,
                       hint.empty() ? fmt::format("; there are {}", fmt::join(keys, ", ")) : hint));
  }

  void read_model(const Entry& model) {
    for (const auto& [key, entry] : mapping_of(model, recipe_.name)) {
      if (key.starts_with('_')) continue;
      require_among(entry,
                    {"env", "base_flags", "tp_flags", "dp_flags", "experimental_flags", "prefill", "decode"});
      if (key.ends_with("_flags")) {
        read_flags(key, entry);
        continue;
      }
      for (const auto& [name, member] : mapping_of(entry, key)) {
        if (key != "env") {
          require_among(member, {"tp", "dp"});
          read_flags(fmt::format("{}.{}", key, name), member);
        } else if (is_variable_name(name)) {
          recipe_.env[name] = {text_of(member), place(member.key.Mark())};
        } else {
          refuse(member.key, fmt::format("{:.100?} is not a variable's name", name));
        }
      }
    }
  }

  std::string file_;
  Recipe recipe_;
  int merges_ = 0;
  size_t bytes_ = 0;
};

std::string with_plain_line_ends(std::string_view text) {
  std::string plain;
  for (size_t i = 0; i < text.size(); ++i) {
    if (!text.substr(i).starts_with("\r\n")) plain += text[i] == '\r' ? '\n' : text[i];
  }
  return plain;
}

}  // namespace

std::vector<Piece> Recipe::flags_of(const std::string& role, const std::string& mode) const {
  std::vector<Piece> pieces;
  for (const std::string& key :
       Words{"base_flags", mode + "_flags", role + "." + mode, "experimental_flags"}) {
    if (flags.contains(key) && !flags.at(key).words.empty()) pieces.push_back(flags.at(key));
  }
  return pieces;
}

bool Recipe::speaks_of(const std::string& mode) const {
  return flags.contains(mode + "_flags") || flags.contains("prefill." + mode) ||
         flags.contains("decode." + mode);
}

Recipe read_recipe(const std::string& path, const std::string& name) {
  Reader reader(path.empty() ? "the built-in models.yaml" : path);
  std::string text(kBuiltInRecipes);
  try {
    if (!path.empty()) text = with_plain_line_ends(read_text_file(path, kMostBytes));
  } catch (const Error& error) {
    misuse("{}", error.what());
  }
  try {
    Recipe recipe = reader.read(YAML::LoadAll(text), name);
    recipe.text = std::move(text);
    return recipe;
  } catch (const YAML::Exception& error) {
    misuse("{}: not YAML ({}); write \"key: value\", and indent with spaces", reader.place(error.mark),
           error.msg);
  }
}

bool is_variable_name(std::string_view name) {
  return !name.empty() && std::isdigit(static_cast<unsigned char>(name[0])) == 0 &&
         std::ranges::all_of(name, [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; });
}

}  // namespace baleen::launch
