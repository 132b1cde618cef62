#include "server/new_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <random>
#include <system_error>

#include "core/error.h"

namespace baleen {
namespace {

std::string hidden_name() {
  std::random_device device;
  return fmt::format(".baleen-{:08x}{:08x}", device(), device());
}

}  // namespace

NewFile::NewFile(const std::filesystem::path& folder, mode_t permissions)
    : draft_(folder / hidden_name()),
      descriptor_(open(draft_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, permissions)) {
  if (descriptor_ < 0) failed();
}

NewFile::~NewFile() {
  close(descriptor_);
  unlink(draft_.c_str());
}

void NewFile::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) failed();
    if (written > 0) bytes.remove_prefix(written);
  }
}

bool NewFile::publish(const std::filesystem::path& path) {
  if (fdatasync(descriptor_) != 0) failed();
  // NFS lacks the first way, and some other file systems the second.
  if (renameat2(AT_FDCWD, draft_.c_str(), AT_FDCWD, path.c_str(), RENAME_NOREPLACE) == 0) return true;
  if (errno != EEXIST && link(draft_.c_str(), path.c_str()) == 0) return true;
  if (errno != EEXIST) failed();
  return false;
}

void NewFile::failed() const {
  const int cause = errno;
  fail("cannot write in {}: {}", draft_.parent_path().string(), std::generic_category().message(cause));
}

}  // namespace baleen
