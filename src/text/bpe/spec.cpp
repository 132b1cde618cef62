#include "text/bpe/spec.h"

#include <nlohmann/json.hpp>

#include <cctype>
#include <limits>

#include "core/error.h"

namespace baleen::bpe {
namespace {

using nlohmann::json;

constexpr int kMaxNesting = 8;
constexpr size_t kMaxStages = 64;

const json* find(const json& object, const char* key) {
  const auto value = object.find(key);
  return value == object.end() || value->is_null() ? nullptr : &*value;
}

bool flag(const json& object, const char* key, bool absent = false) {
  const json* value = find(object, key);
  return value != nullptr ? value->get<bool>() : absent;
}

const std::string& text(const json& value) { return value.get_ref<const std::string&>(); }
const std::string& type_of(const json& stage) { return text(stage.at("type")); }

const json::array_t& list(const json& value) {
  require(value.is_array(), "expected a list, not a JSON {}", value.type_name());
  return value.get_ref<const json::array_t&>();
}

TokenId token_id(const json& value) {
  require(value.is_number_unsigned() && value.get<uint64_t>() < std::numeric_limits<TokenId>::max(),
          "a token id is not a small whole number");
  return value.get<TokenId>();
}

void flatten(const json& stage, const char* members, int depth, std::vector<const json*>& stages) {
  require(depth <= kMaxNesting && stages.size() < kMaxStages, "more than {} stages, or {} levels of them",
          kMaxStages, kMaxNesting);
  if (type_of(stage) != "Sequence") return stages.push_back(&stage);
  for (const json& member : list(stage.at(members))) flatten(member, members, depth + 1, stages);
}

// A section is null, one stage, or a Sequence whose `members` are sections in turn.
std::vector<const json*> stages_of(const json* section, const char* members) {
  std::vector<const json*> stages;
  if (section != nullptr) flatten(*section, members, 0, stages);
  return stages;
}

[[noreturn]] void unsupported(std::string_view what) {
  fail("{:.60} is not supported; baleen reads byte-level BPE tokenizers", what);
}

void read_added_tokens(const json* section, Spec& spec) {
  if (section == nullptr) return;
  for (const json& token : list(*section)) {
    const bool special = flag(token, "special");
    spec.added_tokens.push_back({.id = token_id(token.at("id")),
                                 .content = text(token.at("content")),
                                 .special = special,
                                 .normalized = flag(token, "normalized", !special),
                                 .single_word = flag(token, "single_word"),
                                 .lstrip = flag(token, "lstrip"),
                                 .rstrip = flag(token, "rstrip")});
  }
}

void read_normalizer(const json* section, Spec& spec) {
  for (const json* stage : stages_of(section, "normalizers")) {
    if (type_of(*stage) != "NFC") unsupported(type_of(*stage));
    spec.nfc = true;
  }
}

std::string literal_pattern(std::string_view literal) {
  std::string pattern;
  for (const char byte : literal) {
    if (byte > 0 && std::ispunct(byte) != 0) pattern += '\\';
    pattern += byte;
  }
  return pattern;
}

Split read_split(const json& stage) {
  const json* regex = find(stage.at("pattern"), "Regex");
  Split split{.pattern =
                  regex != nullptr ? text(*regex) : literal_pattern(text(stage.at("pattern").at("String")))};
  const std::string& behavior = text(stage.at("behavior"));
  if (behavior == "Removed") {
    split.keep = flag(stage, "invert") ? Split::Keep::kMatches : Split::Keep::kGaps;
  } else if (behavior != "Isolated") {
    unsupported("Split with behavior " + behavior);
  }
  return split;
}

void read_pre_tokenizer(const json* section, Spec& spec) {
  bool byte_level = false;
  for (const json* stage : stages_of(section, "pretokenizers")) {
    const std::string& type = type_of(*stage);
    if (byte_level) unsupported(type + " after ByteLevel");
    if (type == "Split") {
      spec.splits.push_back(read_split(*stage));
    } else if (type == "Digits") {
      spec.splits.push_back({.pattern = flag(*stage, "individual_digits") ? R"(\p{N})" : R"(\p{N}+)"});
    } else if (type == "ByteLevel") {
      byte_level = true;
      spec.add_prefix_space = flag(*stage, "add_prefix_space");
      spec.split_words = flag(*stage, "use_regex", true);
    } else {
      unsupported(type);
    }
  }
  if (!byte_level) unsupported("a tokenizer with no ByteLevel stage");
}

std::pair<std::string, std::string> read_merge(const json& merge) {
  if (merge.is_array() && merge.size() == 2) return {text(merge[0]), text(merge[1])};
  const std::string& both = text(merge);
  const size_t space = both.find(' ');
  require(space != std::string::npos, "the merge \"{:.60}\" is not two tokens", both);
  return {both.substr(0, space), both.substr(space + 1)};
}

void read_model(const json* section, Spec& spec) {
  require(section != nullptr, "missing");
  const json& model = *section;
  if (const json* type = find(model, "type"); type != nullptr && text(*type) != "BPE")
    unsupported(text(*type));
  for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (const json* value = find(model, key); value != nullptr && !text(*value).empty()) unsupported(key);
  }
  if (const json* dropout = find(model, "dropout"); dropout != nullptr && dropout->get<double>() != 0) {
    unsupported("dropout");
  }
  spec.ignore_merges = flag(model, "ignore_merges");
  spec.replaces_unknown = find(model, "unk_token") != nullptr || flag(model, "byte_fallback");

  require(model.at("vocab").is_object(), "vocab must map tokens to ids");
  for (const auto& [token, id] : model.at("vocab").get_ref<const json::object_t&>()) {
    spec.vocabulary.emplace_back(token, token_id(id));
  }
  for (const json& merge : list(model.at("merges"))) spec.merges.push_back(read_merge(merge));
}

void read_template(const json& stage, Spec& spec) {
  std::vector<TokenId> before;
  int sequences = 0;
  for (const json& piece : list(stage.at("single"))) {
    if (piece.contains("Sequence")) {
      ++sequences;
      continue;
    }
    const json& entry = stage.at("special_tokens").at(text(piece.at("SpecialToken").at("id")));
    for (const json& id : list(entry.at("ids")))
      (sequences == 0 ? before : spec.suffix).push_back(token_id(id));
  }
  require(sequences == 1, "TemplateProcessing must hold the text exactly once");
  spec.prefix.insert(spec.prefix.begin(), before.begin(), before.end());
}

void read_post_processor(const json* section, Spec& spec) {
  for (const json* stage : stages_of(section, "processors")) {
    if (type_of(*stage) == "TemplateProcessing") {
      read_template(*stage, spec);
    } else if (type_of(*stage) != "ByteLevel") {  // which only adjusts offsets
      unsupported(type_of(*stage));
    }
  }
}

void read_decoder(const json* section, Spec& /*spec*/) {
  const auto stages = stages_of(section, "decoders");
  for (const json* stage : stages) {
    if (type_of(*stage) != "ByteLevel") unsupported(type_of(*stage));
  }
  if (stages.size() != 1) unsupported("anything but one ByteLevel stage");
}

}  // namespace

Spec parse_spec(std::string_view source) {
  std::string_view place = "not JSON";
  try {
    const json root = json::parse(source);
    Spec spec;
    // `truncation` and `padding` are left out: they are a caller's choices, and a prompt is never cut or
    // padded.
    for (const auto& [name, read] : {std::pair{"model", &read_model},
                                     {"added_tokens", &read_added_tokens},
                                     {"normalizer", &read_normalizer},
                                     {"pre_tokenizer", &read_pre_tokenizer},
                                     {"post_processor", &read_post_processor},
                                     {"decoder", &read_decoder}}) {
      place = name;
      read(find(root, name), spec);
    }
    return spec;
  } catch (const json::exception& error) {
    fail("{}: {:.300}", place, error.what());
  } catch (const Error& error) {
    fail("{}: {}", place, error.what());
  }
}

}  // namespace baleen::bpe
