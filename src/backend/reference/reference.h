#pragma once

#include <memory>

#include "ops/backend.h"

namespace baleen {

// Every operation written plainly, on one thread, with F32 activations and sums in double precision. It is
// what the tuned back ends are tested against, and is not linked into the binary.
std::unique_ptr<Backend> make_reference_backend();

}  // namespace baleen
