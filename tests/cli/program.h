#pragma once

// Runs the built program to its end, in an empty folder.

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

#include "checkpoint/checkpoints.h"

namespace baleen {

// Empty if there is none.
std::string file_text(const std::filesystem::path& path);

// For the program to read and write.
class Files {
 public:
  std::string path(std::string_view name) const { return folder_.path() / name; }
  std::string write(std::string_view name, std::string_view text) const {
    write_file(path(name), text);
    return path(name);
  }
  std::string read(std::string_view name) const { return file_text(path(name)); }

 private:
  TemporaryFolder folder_;
};

struct Outcome {
  int status = 0;
  std::string out;
  std::string err;
};

// `arguments` and `variables` go through the shell.
Outcome run(const std::string& arguments, std::string_view input = "", std::string_view variables = "");

// What it prints with --json. Throws unless it succeeds.
nlohmann::json report_of(const std::string& arguments, std::string_view input = "",
                         std::string_view variables = "");

// It must fail before any weight has been loaded.
void expect_failure(const std::string& arguments, int status, const std::string& message);

}  // namespace baleen
