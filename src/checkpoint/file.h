#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

namespace baleen {

// An open regular file. Failures throw Error and name it.
class File {
 public:
  enum class Mode : uint8_t { kRead, kAppend };  // kAppend creates the file, and can read it too

  File(std::filesystem::path path, Mode mode);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  const std::filesystem::path& path() const { return path_; }
  uint64_t size() const;
  // Reads all of `bytes` or throws. Safe on several threads at once.
  void read_at(uint64_t offset, void* out, size_t bytes) const;
  std::string read_at(uint64_t offset, size_t bytes) const;

  void append(std::string_view bytes);
  void clear();
  void sync();
  // An exclusive flock, held until the file is closed. False if someone else has it.
  bool try_lock();

 private:
  [[noreturn]] void fail_to(std::string_view action) const;

  std::filesystem::path path_;
  int descriptor_;
};

std::string read_file(const std::filesystem::path& path, size_t limit_bytes);

// Without a byte-order mark, and without white space at either end.
std::string trimmed(std::string_view text);

// Throws if a file that opens with these bytes is what git leaves in place of a file that it did not fetch.
void refuse_lfs_pointer(std::string_view opening, std::string_view origin);

// Whether `name` is one ordinary path component, and so stays inside any folder that it is joined to.
bool is_plain_file_name(std::string_view name);

// Text from a file or a server, made fit for a message: quoted, escaped and cut short.
std::string quoted_text(std::string_view text);

}  // namespace baleen
