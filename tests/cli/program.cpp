#include "cli/program.h"

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <sys/wait.h>

#include <fstream>

#include "checkpoint/checkpoints.h"

namespace baleen {

Outcome run(const std::string& arguments, std::string_view input, std::string_view variables) {
  const TemporaryFolder folder;
  write_file(folder.path() / "in", input);
  const int status = std::system(fmt::format("cd '{}' && {} '{}' {} <in >out 2>err", folder.path().string(),
                                             variables, BALEEN_PROGRAM, arguments)
                                     .c_str());
  const auto read = [&](const char* name) {
    std::ifstream file(folder.path() / name);
    return std::string(std::istreambuf_iterator<char>(file), {});
  };
  return {.status = WIFEXITED(status) ? WEXITSTATUS(status) : -1, .out = read("out"), .err = read("err")};
}

void expect_failure(const std::string& arguments, int status, const std::string& message) {
  const Outcome outcome = run(arguments);
  EXPECT_EQ(outcome.status, status) << arguments;
  EXPECT_THAT(outcome.err, testing::HasSubstr(message));
  EXPECT_THAT(outcome.err, testing::Not(testing::HasSubstr("Loaded")));
}

}  // namespace baleen
