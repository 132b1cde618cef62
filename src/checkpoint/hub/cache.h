#pragma once

// One model's place in huggingface_hub's cache:
//
//   models--OWNER--NAME/blobs/DIGEST              a file's contents; DIGEST.incomplete while they arrive
//   models--OWNER--NAME/snapshots/COMMIT/FILE     a link to its blob
//   models--OWNER--NAME/refs/REVISION             the commit
//   .locks/models--OWNER--NAME/DIGEST.lock        locked by whoever writes the blob

#include <filesystem>
#include <optional>
#include <string>

#include "checkpoint/hub/listing.h"

namespace baleen::hub {

class ModelCache {
 public:
  ModelCache(const std::filesystem::path& root, const std::string& model);

  std::filesystem::path snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }
  // These throw unless the digest is one.
  std::filesystem::path blob(const RemoteFile& file) const;
  std::filesystem::path partial_blob(const RemoteFile& file) const;
  std::filesystem::path lock(const RemoteFile& file) const;

  // The commit that this revision stood for when it was last fetched.
  std::optional<std::string> find_commit(const std::string& revision) const;
  void set_commit(const std::string& revision, const std::string& commit) const;

  bool has_blob(const RemoteFile& file) const;
  bool has_file(const std::string& commit, const RemoteFile& file) const;
  // Puts the blob into the snapshot. The caller holds its lock.
  void link(const std::string& commit, const RemoteFile& file) const;

 private:
  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

}  // namespace baleen::hub
