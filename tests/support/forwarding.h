#pragma once

// A back end and a stream that pass everything on, for tests that change one part of another's behaviour.

#include "ops/forwarding_backend.h"
#include "ops/forwarding_stream.h"

namespace baleen::test {

using baleen::ForwardingBackend;
using baleen::ForwardingStream;

}  // namespace baleen::test
