#pragma once

#include <gmock/gmock.h>

#include <string>

#include "core/error.h"

namespace baleen {

// For a function that must throw an `Exception` whose message has `part` in it.
template <class Exception = Error>
auto FailsWith(const std::string& part) {
  return testing::ThrowsMessage<Exception>(testing::HasSubstr(part));
}

}  // namespace baleen
