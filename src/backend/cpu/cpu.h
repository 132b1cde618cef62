#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "ops/backend.h"

namespace baleen {

// The instruction sets that this build has kernels for and this processor runs, fastest first.
std::vector<std::string> cpu_kernel_sets();

// `threads` includes the calling thread, and 0 means as many as the process may use. `kernels` is one of
// cpu_kernel_sets(), or empty for the fastest.
std::unique_ptr<Backend> make_cpu_backend(int threads, std::string_view kernels = {});

}  // namespace baleen
