#pragma once

#include <sys/types.h>

#include <filesystem>
#include <string_view>

namespace baleen {

// A file that is written under a hidden name, and removed unless it is published. Others may write to its
// folder: it follows no link there, and replaces nothing. Every function throws Error.
class NewFile {
 public:
  NewFile(const std::filesystem::path& folder, mode_t permissions);
  NewFile(const NewFile&) = delete;
  NewFile& operator=(const NewFile&) = delete;
  ~NewFile();

  void write(std::string_view bytes);
  // False if the name is taken, and another may then be tried.
  bool publish(const std::filesystem::path& path);

 private:
  [[noreturn]] void failed() const;

  std::filesystem::path draft_;
  int descriptor_;
};

}  // namespace baleen
