#pragma once

// From what a user calls a model to a folder that holds its files.

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>

namespace baleen {

// Where the hub and the caches are. The cache has huggingface_hub's layout and locks, so the two can share
// it.
struct HubSettings {
  std::string endpoint = "https://huggingface.co";
  std::string token;  // sent to the endpoint's own scheme, host and port, and nowhere else
  bool offline = false;
  std::filesystem::path cache;
  std::filesystem::path modelscope_cache;  // only ever read
  std::filesystem::path ca_file;
  std::filesystem::path ca_folder;
  std::chrono::seconds listing_timeout{10};
  std::chrono::seconds stall_timeout{30};      // a download that is silent for this long is tried again
  std::chrono::milliseconds retry_pause{500};  // doubles with each failure in a row

  // From HF_HOME, HF_HUB_CACHE, HF_TOKEN, HF_ENDPOINT, HF_HUB_OFFLINE, SSL_CERT_FILE and the rest of the
  // variables in docs/models.md. `variable` gives one's value.
  using Variables = std::function<std::optional<std::string>(const char* name)>;
  static HubSettings from(const Variables& variable);
  static HubSettings from_environment();
};

struct ModelQuery {
  std::string model;                   // a folder, or a hub name such as "deepseek-ai/DeepSeek-V2-Lite"
  std::string revision;                // a branch, tag or commit; empty for "main"
  std::filesystem::path download_dir;  // replaces the cache, unless empty
  // Which files are needed.
  bool config = true;
  bool tokenizer = true;
  bool weights = true;
  bool generation_config = true;  // with the config, where there is one
};

enum class HubLevel : uint8_t { kInfo, kWarning };

// Any of these may be left empty.
struct HubObserver {
  std::function<void(HubLevel, const std::string&)> log;
  // A progress bar is drawn here if this is a terminal. Otherwise progress goes to `log` now and then.
  std::FILE* terminal = nullptr;
  // Called with the folder when all but the weights are there and some of those must be downloaded. It may
  // throw, so that a model that cannot be served is refused first.
  std::function<void(const std::filesystem::path&)> before_weights;
};

// A folder is returned as it is. A hub name is looked up and whatever the cache lacks is downloaded; when the
// hub cannot be asked, a complete cached copy is used and the log says so.
std::filesystem::path resolve_model(const ModelQuery& query, const HubObserver& observer = {},
                                    const HubSettings& settings = HubSettings::from_environment());

}  // namespace baleen
