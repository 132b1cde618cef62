#include "cli/program.h"

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <sys/wait.h>

#include <fstream>
#include <nlohmann/json.hpp>

namespace baleen {

std::string file_text(const std::filesystem::path& path) {
  std::ifstream file(path);
  return {std::istreambuf_iterator<char>(file), {}};
}

Outcome run(const std::string& arguments, std::string_view input, std::string_view variables) {
  const TemporaryFolder folder;
  write_file(folder.path() / "in", input);
  const int status = std::system(fmt::format("cd '{}' && {} '{}' {} <in >out 2>err", folder.path().string(),
                                             variables, BALEEN_PROGRAM, arguments)
                                     .c_str());
  return {.status = WIFEXITED(status) ? WEXITSTATUS(status) : -1,
          .out = file_text(folder.path() / "out"),
          .err = file_text(folder.path() / "err")};
}

nlohmann::json report_of(const std::string& arguments, std::string_view input, std::string_view variables) {
  const Outcome outcome = run(arguments + " --json", input, variables);
  if (outcome.status != 0) throw std::runtime_error(arguments + ": " + outcome.err);
  return nlohmann::json::parse(outcome.out);
}

void expect_failure(const std::string& arguments, int status, const std::string& message) {
  const Outcome outcome = run(arguments);
  EXPECT_EQ(outcome.status, status) << arguments;
  EXPECT_THAT(outcome.err, testing::HasSubstr(message));
  EXPECT_THAT(outcome.err, testing::Not(testing::HasSubstr("Loaded")));
}

}  // namespace baleen
