#pragma once

// Runs the built program to its end, in an empty folder.

#include <string>
#include <string_view>

namespace baleen {

struct Outcome {
  int status = 0;
  std::string out;
  std::string err;
};

// `arguments` and `variables` go through the shell.
Outcome run(const std::string& arguments, std::string_view input = "", std::string_view variables = "");

// It must fail before any weight has been loaded.
void expect_failure(const std::string& arguments, int status, const std::string& message);

}  // namespace baleen
