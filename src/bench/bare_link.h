#pragma once

#include <cstddef>

namespace baleen {

// The seconds that UCX takes to carry `bytes` between two workers on this host, in messages of
// `message_bytes`, `window` at a time. Both ends spin, and nothing else touches the bytes.
double time_bare_link(size_t bytes, size_t message_bytes, int window);

}  // namespace baleen
