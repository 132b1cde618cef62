#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "checkpoint/hub.h"

namespace baleen::hub {

inline constexpr size_t kSha1Digits = 40;
inline constexpr size_t kSha256Digits = 64;

struct RemoteFile {
  std::string name;
  uint64_t bytes = 0;
  // The SHA-256 of a large file's contents, or else git's SHA-1. It is the server's word and not yet checked:
  // the hub masks it for a gated model.
  std::string digest;

  bool large() const { return digest.size() == kSha256Digits; }
};

// The top folder of a repository at one commit.
struct Listing {
  std::string commit;
  std::map<std::string, RemoteFile, std::less<>> files;
};

Listing fetch_listing(const HubSettings& settings, const std::string& model, const std::string& revision);

bool is_hex(std::string_view text, size_t digits);

}  // namespace baleen::hub
