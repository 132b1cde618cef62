#include "checkpoint/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "core/error.h"
#include "core/units.h"

namespace baleen {

// Without O_NONBLOCK, opening a named pipe would wait for ever before it could be refused.
File::File(std::filesystem::path path, Mode mode)
    : path_(std::move(path)),
      descriptor_(::open(
          path_.c_str(),
          O_CLOEXEC | O_NONBLOCK | (mode == Mode::kRead ? O_RDONLY : O_RDWR | O_CREAT | O_APPEND), 0666)) {
  if (descriptor_ < 0) fail_to("open");
  struct stat status{};
  if (::fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
    ::close(descriptor_);
    fail("{} is not a regular file", path_.string());
  }
}

File::~File() { ::close(descriptor_); }

void File::fail_to(std::string_view action) const {
  const std::string reason = std::generic_category().message(errno);
  fail("cannot {} {}: {}", action, path_.string(), reason);
}

uint64_t File::size() const {
  struct stat status{};
  if (::fstat(descriptor_, &status) != 0) fail_to("measure");
  return status.st_size;
}

void File::read_at(uint64_t offset, void* out, size_t bytes) const {
  for (size_t done = 0; done < bytes;) {
    const ssize_t count =
        ::pread(descriptor_, static_cast<char*>(out) + done, bytes - done, static_cast<off_t>(offset + done));
    if (count == 0) fail("{} ends before byte {}", path_.string(), offset + bytes);
    if (count < 0 && errno != EINTR) fail_to("read");
    done += std::max<ssize_t>(count, 0);
  }
}

std::string File::read_at(uint64_t offset, size_t bytes) const {
  std::string contents(bytes, '\0');
  read_at(offset, contents.data(), bytes);
  return contents;
}

void File::append(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) fail_to("write");
    bytes.remove_prefix(std::max<ssize_t>(count, 0));
  }
}

void File::clear() {
  if (::ftruncate(descriptor_, 0) != 0) fail_to("empty");
}

void File::sync() {
  if (::fdatasync(descriptor_) != 0) fail_to("write");
}

bool File::try_lock() {
  if (::flock(descriptor_, LOCK_EX | LOCK_NB) == 0) return true;
  if (errno != EWOULDBLOCK && errno != EINTR) fail_to("lock");
  return false;
}

std::string read_file(const std::filesystem::path& path, size_t limit_bytes) {
  const File file(path, File::Mode::kRead);
  const uint64_t size = file.size();
  require(size <= limit_bytes, "{} has {}; the limit is {}", path.string(), format_bytes(size),
          format_bytes(limit_bytes));
  return file.read_at(0, size);
}

std::string trimmed(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return std::string(text.substr(0, text.find_last_not_of(kSpace) + 1));
}

void refuse_lfs_pointer(std::string_view opening, std::string_view origin) {
  require(!opening.starts_with("version https://git-lfs"),
          "{} is a Git LFS pointer and not the file itself; run `git lfs pull` in its folder", origin);
}

bool is_plain_file_name(std::string_view name) {
  const auto odd = [](unsigned char c) { return c < ' ' || c == 0x7F || c == '/' || c == '\\'; };
  return !name.empty() && name.size() <= 255 && name != "." && name != ".." &&
         std::ranges::none_of(name, odd);
}

std::string quoted_text(std::string_view text) {
  constexpr size_t kLongest = 160;
  return fmt::format("{:?}{}", text.substr(0, kLongest), text.size() > kLongest ? "..." : "");
}

}  // namespace baleen
