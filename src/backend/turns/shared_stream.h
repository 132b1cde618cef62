#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <vector>

#include "backend/turns/barriers.h"
#include "ops/backend.h"

namespace baleen::turns {

// What the ranks on one device have in common.
struct Commons {
  Commons(Backend& device, Range sharers)
      : ranks(sharers), barriers(sharers), graphs(sharers.count), stream(device.make_stream()) {}

  Range ranks;
  Barriers barriers;
  // One for each rank, passed to or from the first across a barrier.
  std::vector<std::shared_ptr<Graph>> graphs;

  std::mutex mutex;  // for the rest, and the device's own threads
  std::unique_ptr<Stream> stream;
  bool capturing = false;
  std::condition_variable capture_ended;
};

std::unique_ptr<Stream> make_shared_stream(Commons& commons, int rank);

}  // namespace baleen::turns
