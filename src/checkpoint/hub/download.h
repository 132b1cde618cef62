#pragma once

#include <span>
#include <string>

#include "checkpoint/hub/cache.h"

namespace baleen::hub {

// One commit of one model, on its way into the cache.
struct Snapshot {
  const HubSettings& settings;
  const HubObserver& observer;
  const ModelCache& cache;
  std::string model;
  std::string commit;
};

// Adds those of the files that the snapshot lacks, several at a time. A file appears only once its checksum
// has matched, and a download that fails leaves what it got for the next.
void download(const Snapshot& snapshot, std::span<const RemoteFile> files);

}  // namespace baleen::hub
