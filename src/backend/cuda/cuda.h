#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ops/backend.h"

namespace baleen {

// Why the first visible GPU cannot be used, or nothing if it can. Safe to call without a GPU or a driver.
std::optional<std::string> why_no_cuda_device();

// The first visible GPU. Throws Error with the reason above.
std::unique_ptr<Backend> make_cuda_backend();

// The back ends of a node's ranks, which are numbered from `first_rank`. They take the visible GPUs in order,
// `ranks_per_gpu` to each, and reach each other's memory. Up to 8 on a GPU have multiprocessors of their own,
// and more take turns (backend/turns/turns.h). Throws Error if there are too few GPUs, or they do not match.
//
// Releasing memory or a stream can wait for a whole GPU, so no rank may do that while another awaits it.
std::vector<std::unique_ptr<Backend>> make_cuda_backends(int first_rank, int ranks, int ranks_per_gpu);

}  // namespace baleen
