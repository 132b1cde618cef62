#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdlib>

#include "checkpoint/file.h"
#include "checkpoint/hub.h"
#include "core/error.h"

namespace baleen {
namespace {

namespace fs = std::filesystem;

// libcurl's own default points into the environment that it was built for.
fs::path host_ca_file() {
  for (const char* path : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
                           "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}) {
    std::error_code ignored;
    if (fs::is_regular_file(path, ignored)) return path;
  }
  return {};
}

class Environment {
 public:
  explicit Environment(const HubSettings::Variables& variable) : variable_(variable) {}

  // The first of these that is set and not empty.
  std::string text(std::initializer_list<const char*> names) const {
    for (const char* name : names) {
      if (std::string value = trimmed(variable_(name).value_or("")); !value.empty()) return value;
    }
    return {};
  }

  fs::path path(std::initializer_list<const char*> names, const fs::path& fallback = {}) const {
    const std::string value = text(names);
    if (value.empty()) return fallback;
    return value.starts_with("~/") ? fs::path(text({"HOME"})) / value.substr(2) : fs::path(value);
  }

  bool flag(std::initializer_list<const char*> names) const {
    std::string value = text(names);
    std::ranges::transform(value, value.begin(), [](unsigned char c) { return std::tolower(c); });
    return value == "1" || value == "true" || value == "yes" || value == "on";
  }

  std::chrono::seconds timeout(const char* name, std::chrono::seconds fallback) const {
    const std::string value = text({name});
    if (value.empty()) return fallback;
    int64_t seconds = 0;
    const char* end = std::from_chars(value.data(), value.data() + value.size(), seconds).ptr;
    require(end == value.data() + value.size() && seconds > 0,
            "{} is {}; it must be a whole number of seconds", name, quoted_text(value));
    return std::chrono::seconds(std::min<int64_t>(seconds, 3600));
  }

 private:
  const HubSettings::Variables& variable_;
};

fs::path under(const fs::path& parent, const char* child) { return parent.empty() ? parent : parent / child; }

std::string read_token(const Environment& environment, const fs::path& home) {
  if (environment.flag({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) return {};
  if (std::string token = environment.text({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}); !token.empty())
    return token;
  try {
    return trimmed(read_file(environment.path({"HF_TOKEN_PATH"}, under(home, "token")), 4096));
  } catch (const Error&) {
    return {};  // absent, or another user's in a shared HF_HOME; a refusal by the hub then says that none was
                // sent
  }
}

}  // namespace

HubSettings HubSettings::from(const Variables& variable) {
  const Environment environment(variable);
  const fs::path user_caches = under(environment.path({"HOME"}), ".cache");
  const fs::path home =
      environment.path({"HF_HOME"}, under(environment.path({"XDG_CACHE_HOME"}, user_caches), "huggingface"));

  HubSettings settings;
  if (std::string endpoint = environment.text({"HF_ENDPOINT"}); !endpoint.empty()) {
    settings.endpoint = endpoint.erase(endpoint.find_last_not_of('/') + 1);
  }
  settings.token = read_token(environment, home);
  settings.offline = environment.flag({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"});
  settings.cache = environment.path({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, under(home, "hub"));
  settings.modelscope_cache = environment.path({"MODELSCOPE_CACHE"}, under(user_caches, "modelscope"));
  settings.ca_file =
      environment.path({"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}, host_ca_file());
  settings.ca_folder = environment.path({"SSL_CERT_DIR"});
  settings.listing_timeout = environment.timeout("HF_HUB_ETAG_TIMEOUT", settings.listing_timeout);
  settings.stall_timeout = environment.timeout("HF_HUB_DOWNLOAD_TIMEOUT", settings.stall_timeout);
  return settings;
}

HubSettings HubSettings::from_environment() {
  return from([](const char* name) -> std::optional<std::string> {
    const char* value = std::getenv(name);
    if (value == nullptr) return std::nullopt;
    return value;
  });
}

}  // namespace baleen
