#pragma once

#include <sys/types.h>

#include "cli/launch/job.h"
#include "comm/socket.h"

namespace baleen::launch {

// A process of launch's, in a group of its own. It is killed when this goes, or launch does. One that srun or
// an engine has started elsewhere sees its standard input end then.
class Child {
 public:
  // Its output is appended to the files, or is launch's own where a path is empty. Throws Error.
  Child(const CommandLine& line, const Environment& inherited, const std::filesystem::path& out,
        const std::filesystem::path& err);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  pid_t pid() const { return pid_; }
  void end_input() { input_ = Descriptor(); }
  void signal(int number) const;
  // Its exit code, or 128 plus the signal that killed it; nothing while it runs.
  std::optional<int> status();
  int wait();

 private:
  void reap(int flags);

  pid_t pid_ = 0;
  Descriptor input_;
  std::optional<int> status_;
};

struct Output {
  int status = 0;
  std::string out;
  std::string err;
};
Output output_of(const CommandLine& line, const Environment& inherited);

// In memory, and open to a child by its path.
class ScratchFile {
 public:
  ScratchFile();
  std::filesystem::path path() const;

 private:
  Descriptor file_;
};

// From a byte on. Empty if there is no such file.
std::string text_of(const std::filesystem::path& path, size_t first_byte = 0);

// Counts SIGINT, SIGTERM and SIGHUP, and SIGUSR1 apart, from the first call of either.
int stop_signals();
bool take_restart_signal();

}  // namespace baleen::launch
