#include "checkpoint/hub/cache.h"

#include <random>

#include "checkpoint/file.h"
#include "core/error.h"

namespace baleen::hub {
namespace {

namespace fs = std::filesystem;

const std::string& checked_digest(const RemoteFile& file) {
  require(is_hex(file.digest, kSha1Digits) || is_hex(file.digest, kSha256Digits),
          "the hub gives no checksum for {}; if the model is gated, set HF_TOKEN", quoted_text(file.name));
  return file.digest;
}

// A large file that was cut is fetched again. A small one of another size is left, since people edit configs.
bool is_whole(const fs::path& path, const RemoteFile& file) {
  std::error_code error;
  const uintmax_t bytes = fs::file_size(path, error);
  return !error && (bytes == file.bytes || !file.large());
}

}  // namespace

ModelCache::ModelCache(const fs::path& root, const std::string& model) {
  std::string name = "models--" + model;
  if (const size_t slash = name.find('/'); slash != std::string::npos) name.replace(slash, 1, "--");
  folder_ = root / name;
  locks_ = root / ".locks" / name;
}

fs::path ModelCache::blob(const RemoteFile& file) const { return folder_ / "blobs" / checked_digest(file); }
fs::path ModelCache::partial_blob(const RemoteFile& file) const { return blob(file) += ".incomplete"; }
fs::path ModelCache::lock(const RemoteFile& file) const { return locks_ / (checked_digest(file) + ".lock"); }

std::optional<std::string> ModelCache::find_commit(const std::string& revision) const {
  if (is_hex(revision, kSha1Digits)) return revision;
  const fs::path path = folder_ / "refs" / revision;
  if (!fs::is_regular_file(path)) return std::nullopt;
  const std::string commit = trimmed(read_file(path, 4096));
  return is_hex(commit, kSha1Digits) ? std::optional(commit) : std::nullopt;
}

void ModelCache::set_commit(const std::string& revision, const std::string& commit) const {
  if (find_commit(revision) == commit) return;  // a cache that is up to date may be read-only
  const fs::path path = folder_ / "refs" / revision;
  fs::create_directories(path.parent_path());
  const fs::path draft = folder_ / fmt::format(".ref-{:08x}", std::random_device()());
  File(draft, File::Mode::kAppend).append(commit);
  fs::rename(draft, path);
}

bool ModelCache::has_blob(const RemoteFile& file) const { return is_whole(blob(file), file); }

bool ModelCache::has_file(const std::string& commit, const RemoteFile& file) const {
  return is_whole(snapshot(commit) / file.name, file);
}

void ModelCache::link(const std::string& commit, const RemoteFile& file) const {
  if (has_file(commit, file)) return;
  const fs::path path = snapshot(commit) / file.name;
  fs::create_directories(path.parent_path());
  fs::remove(path);
  std::error_code error;
  fs::create_symlink(fs::path("../../blobs") / file.digest, path, error);
  // Some network and removable file systems have no links.
  if (error && error != std::errc::file_exists) fs::rename(blob(file), path);
}

}  // namespace baleen::hub
