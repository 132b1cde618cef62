#pragma once

#include <gmock/gmock.h>

#include <functional>
#include <string>
#include <vector>

#include "core/error.h"

namespace baleen {

// Expects `action` to throw an Error whose message holds each of the parts.
inline void expect_error(const std::function<void()>& action, const std::vector<std::string>& parts) {
  try {
    action();
    ADD_FAILURE() << "no error; expected one with " << testing::PrintToString(parts);
  } catch (const Error& error) {
    for (const std::string& part : parts) EXPECT_THAT(error.what(), testing::HasSubstr(part));
  }
}

}  // namespace baleen
