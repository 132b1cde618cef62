#include <algorithm>
#include <cctype>
#include <ranges>
#include <vector>

#include "checkpoint/file.h"
#include "checkpoint/hub.h"
#include "checkpoint/hub/download.h"
#include "checkpoint/safetensors.h"
#include "core/error.h"

namespace baleen {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kConfigFile = "config.json";
constexpr std::string_view kGenerationFile = "generation_config.json";
constexpr std::string_view kTokenizerFile = "tokenizer.json";
constexpr std::string_view kTiktokenFile = "tiktoken.model";
constexpr std::string_view kTokenizerExtras[] = {"tokenizer_config.json",      "special_tokens_map.json",
                                                 "chat_template.jinja",        "chat_template.json",
                                                 "encoding/encoding_dsv32.py", "encoding/encoding_dsv4.py"};

bool all_parts(const std::string& path, bool (*accept)(std::string_view)) {
  return !path.empty() && std::ranges::all_of(std::views::split(path, '/'), [&](auto part) {
    return accept(std::string_view(part.begin(), part.end()));
  });
}

// NAME or OWNER/NAME. "--" would make two names share a folder of the cache.
bool is_hub_name(const std::string& model) {
  return std::ranges::count(model, '/') <= 1 && all_parts(model, [](std::string_view part) {
           const auto allowed = [](unsigned char c) {
             return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.';
           };
           return !part.empty() && part.size() <= 96 && std::ranges::all_of(part, allowed) &&
                  part.front() != '.' && part.front() != '-' && part.back() != '-' &&
                  part.find("--") == std::string_view::npos;
         });
}

std::vector<std::string> shard_names(const fs::path& folder) {
  const fs::path path = folder / kWeightsIndexFile;
  std::vector<std::string> names;
  for (const auto& [name, tensors] : parse_index(read_file(path, kMaxIndexBytes), path.string()))
    names.push_back(name);
  return names;
}

// The first file that the query needs and the folder lacks.
std::optional<std::string> first_missing_file(const fs::path& folder, const ModelQuery& query) {
  const auto present = [&](std::string_view name) {
    std::error_code ignored;
    return fs::is_regular_file(folder / name, ignored);
  };
  if (query.config && !present(kConfigFile)) return std::string(kConfigFile);
  if (query.tokenizer && !present(kTokenizerFile) && !present(kTiktokenFile))
    return std::string(kTokenizerFile);
  if (!query.weights || present(kSingleWeightsFile)) return std::nullopt;
  if (!present(kWeightsIndexFile)) return "the weights";
  try {
    const std::vector<std::string> shards = shard_names(folder);
    const auto missing = std::ranges::find_if_not(shards, present);
    return missing == shards.end() ? std::nullopt : std::optional(*missing);
  } catch (const Error&) {
    return "a sound index";
  }
}

// ModelScope has kept models in each of these places over its releases, and spells a dot in a name "___".
std::optional<fs::path> find_in_modelscope(const fs::path& root, const ModelQuery& query) {
  if (root.empty()) return std::nullopt;
  std::string masked;
  const size_t name_start = query.model.find('/') + 1;
  for (size_t i = 0; i < query.model.size(); ++i) {
    masked += query.model[i] == '.' && i >= name_start ? "___" : std::string(1, query.model[i]);
  }
  for (const fs::path& parent : {root / "hub/models", root / "models", root / "hub", root}) {
    for (const fs::path& folder : {parent / masked, parent / query.model}) {
      if (!first_missing_file(folder, query)) return folder;
    }
  }
  return std::nullopt;
}

class Resolver {
 public:
  Resolver(const ModelQuery& query, const HubObserver& observer, const HubSettings& settings)
      : query_(query),
        observer_(observer),
        settings_(settings),
        revision_(query.revision.empty() ? "main" : query.revision),
        root_(query.download_dir.empty() ? settings.cache : query.download_dir),
        cache_(root_, query.model) {
    require(all_parts(revision_, is_plain_file_name), "{} is not a branch, a tag or a commit",
            quoted_text(revision_));
    require(!root_.empty(), "there is nowhere to keep {}: set HF_HOME", query.model);
  }

  fs::path resolve() const {
    const std::optional<std::string> commit = cache_.find_commit(revision_);
    const fs::path cached = commit ? cache_.snapshot(*commit) : fs::path();
    const std::optional<std::string> lack = commit ? first_missing_file(cached, query_) : "every file";
    // ModelScope's cache records no commit of this hub's, so it cannot answer for a revision.
    if (lack && revision_ == "main") {
      if (const std::optional<fs::path> folder = find_in_modelscope(settings_.modelscope_cache, query_)) {
        log(HubLevel::kInfo,
            fmt::format("Using ModelScope's copy of {} in {}", query_.model, folder->string()));
        return *folder;
      }
    }
    if (settings_.offline) {
      require(!lack,
              "HF_HUB_OFFLINE is set, there is no folder {}, and the cache in {} lacks {} of its revision {}",
              query_.model, root_.string(), lack.value_or(""), revision_);
      return cached;
    }

    std::optional<hub::Listing> listing;
    try {
      listing = hub::fetch_listing(settings_, query_.model, revision_);
    } catch (const Error& error) {
      require(!lack, "{} is not a folder, and cannot be fetched: {}", query_.model, error.what());
      log(HubLevel::kWarning, fmt::format("Using the cached copy of {} (commit {:.7}), because {}",
                                          query_.model, *commit, error.what()));
      return cached;
    }
    return update(*listing);
  }

 private:
  void log(HubLevel level, const std::string& message) const {
    if (observer_.log) observer_.log(level, message);
  }

  // Optional files come before the ones that first_missing_file looks for, so that a snapshot that seems
  // complete is complete, wherever a run was interrupted.
  fs::path update(const hub::Listing& listing) const {
    std::vector<hub::RemoteFile> extras;
    std::vector<hub::RemoteFile> essentials;
    std::vector<hub::RemoteFile> weights;
    const auto add_extra = [&](std::string_view name) {
      if (const auto found = listing.files.find(name); found != listing.files.end())
        extras.push_back(found->second);
    };
    const auto needed = [&](std::string_view name, std::string_view remedy) {
      const auto found = listing.files.find(name);
      require(found != listing.files.end(), "{} has no {} on the hub; {}", query_.model, name, remedy);
      return found->second;
    };

    if (query_.config) {
      if (query_.generation_config) add_extra(kGenerationFile);
      essentials.push_back(needed(kConfigFile, "only checkpoints in transformers' layout are supported"));
    }
    if (query_.tokenizer) {
      std::ranges::for_each(kTokenizerExtras, add_extra);
      const bool ranks = listing.files.contains(kTiktokenFile) && !listing.files.contains(kTokenizerFile);
      essentials.push_back(
          needed(ranks ? kTiktokenFile : kTokenizerFile, "--skip-tokenizer-init runs without one"));
    }
    const bool sharded = query_.weights && listing.files.contains(kWeightsIndexFile) &&
                         !listing.files.contains(kSingleWeightsFile);
    if (query_.weights) {
      (sharded ? essentials : weights)
          .push_back(needed(sharded ? kWeightsIndexFile : kSingleWeightsFile,
                            "only safetensors weights are supported"));
    }

    const hub::Snapshot snapshot{settings_, observer_, cache_, query_.model, listing.commit};
    const fs::path folder = cache_.snapshot(listing.commit);
    hub::download(snapshot, extras);
    hub::download(snapshot, essentials);
    if (sharded) {
      for (const std::string& name : shard_names(folder))
        weights.push_back(needed(name, "its index names that file"));
    }
    const auto held = [&](const hub::RemoteFile& file) { return cache_.has_file(listing.commit, file); };
    if (observer_.before_weights && !std::ranges::all_of(weights, held)) observer_.before_weights(folder);
    hub::download(snapshot, weights);
    cache_.set_commit(revision_, listing.commit);
    return folder;
  }

  const ModelQuery& query_;
  const HubObserver& observer_;
  const HubSettings& settings_;
  std::string revision_;
  fs::path root_;
  hub::ModelCache cache_;
};

}  // namespace

fs::path resolve_model(const ModelQuery& query, const HubObserver& observer, const HubSettings& settings) {
  try {
    if (fs::is_directory(query.model)) return query.model;
    require(!fs::exists(query.model), "{} is a file; name the folder that holds config.json", query.model);
    require(is_hub_name(query.model),
            "{} is neither a folder nor a hub name such as deepseek-ai/DeepSeek-V2-Lite",
            quoted_text(query.model));
    return Resolver(query, observer, settings).resolve();
  } catch (const fs::filesystem_error& error) {
    fail("cannot use {}: {}", quoted_text(error.path1().string()), error.code().message());
  }
}

}  // namespace baleen
