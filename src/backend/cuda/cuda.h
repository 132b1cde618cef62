#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "backend/cuda/kernel_choice.h"
#include "ops/backend.h"

namespace baleen {

// "cuda", or "hip" in a build for AMD's GPUs, which all of this serves too.
std::string_view gpu_backend_name();

// For a process that is part of a layout of several ranks, before anything else here, and while no other
// thread reads the environment: it sets the variables by which the driver lets one kernel wait for another.
void prepare_cuda_for_ranks();

// Why the first visible GPU cannot be used, or nothing if it can. Safe to call without a GPU or a driver.
std::optional<std::string> why_no_cuda_device();

// The memory of each visible GPU, once that has passed. It takes none of it.
std::vector<size_t> cuda_device_bytes();

// One visible GPU. Throws Error with a reason like the above.
std::unique_ptr<Backend> make_cuda_backend(int gpu = 0, KernelChoice kernels = KernelChoice::kAuto);
// Sends the later work of such a back end's stream to `other`, which is another library's cudaStream_t. It is
// called again whenever that library has put work of its own there.
void borrow_cuda_stream(Stream& stream, void* other);

// The back ends of a node's ranks, which are numbered from `first_rank`. They take the visible GPUs in order,
// `ranks_per_gpu` to each, and reach each other's memory. Up to 8 on a GPU have multiprocessors of their own,
// and more take turns (backend/turns/turns.h). Throws Error if there are too few GPUs, or they do not match.
//
// Opening or closing a link, and destroying a back end, wait for the whole GPU. No rank may be in an await
// then.
std::vector<std::unique_ptr<Backend>> make_cuda_backends(int first_rank, int ranks, int ranks_per_gpu,
                                                         KernelChoice kernels = KernelChoice::kAuto);

}  // namespace baleen
