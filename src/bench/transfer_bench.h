#pragma once

#include <string>

#include "ops/backend.h"

namespace baleen {

struct TransferBenchOptions {
  int tokens = 4096;
  int layers = 61;
  int repeats = 9;
};

// Times are medians, of runs that take turns.
struct TransferBenchResult {
  std::string device;
  TransferBenchOptions options;
  double bytes = 0;
  double seconds = 0;            // from the claim until the last page is in place, with pages in order
  double scattered_seconds = 0;  // where no page has its neighbour beside it, on either side
  double ucx_seconds = 0;        // for as many bytes in messages of a parcel's size, between host buffers
};

// Moves a prompt's KV between two pools of this process, over whichever link UCX picks between two of its
// workers, and checks what arrives. Throws Error.
TransferBenchResult bench_transfer(Backend& backend, const TransferBenchOptions& options);

std::string to_table(const TransferBenchResult& result);
std::string to_json(const TransferBenchResult& result);

}  // namespace baleen
