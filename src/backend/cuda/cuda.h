#pragma once

#include <memory>
#include <optional>
#include <string>

#include "ops/backend.h"

namespace baleen {

// Why the first visible GPU cannot be used, or nothing if it can. Safe to call without a GPU or a driver.
std::optional<std::string> why_no_cuda_device();

// The first visible GPU. Throws Error with the reason above.
std::unique_ptr<Backend> make_cuda_backend();

}  // namespace baleen
