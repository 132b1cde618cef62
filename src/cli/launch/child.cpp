#include "cli/launch/child.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <atomic>
#include <csignal>
#include <fstream>
#include <mutex>

namespace baleen::launch {
namespace {

std::string reason() { return std::generic_category().message(errno); }

std::vector<char*> pointers_to(Words& words) {
  std::vector<char*> pointers;
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

Descriptor open_output(const std::filesystem::path& path) {
  if (path.empty()) return Descriptor();
  Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  if (!file) fail("cannot write {}: {}", path.string(), reason());
  return file;
}

// A signal handler can reach nothing but a static.
std::atomic<int> stops = 0;
std::atomic<bool> restart = false;

void hear_signals() {
  static std::once_flag once;
  std::call_once(once, [] {
    for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
      // As nohup leaves it.
      if (std::signal(number, [](int) { ++stops; }) == SIG_IGN && number == SIGHUP)
        std::signal(number, SIG_IGN);
    }
    std::signal(SIGUSR1, [](int) { restart = true; });
    std::signal(SIGPIPE, SIG_IGN);
  });
}

}  // namespace

Child::Child(const CommandLine& line, const Environment& inherited, const std::filesystem::path& out,
             const std::filesystem::path& err) {
  Environment environment = line.variables;
  environment.insert(inherited.begin(), inherited.end());
  Words words = line.words;
  Words entries = entries_of(environment);
  const std::vector<char*> arguments = pointers_to(words);
  const std::vector<char*> variables = pointers_to(entries);
  const std::string absent = fmt::format("cannot run {}; is it installed, and on the PATH?\n", words.front());

  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) fail("cannot make a pipe: {}", reason());
  const std::array<Descriptor, 3> streams = {Descriptor(ends[0]), open_output(out), open_output(err)};
  input_ = Descriptor(ends[1]);
  const pid_t parent = getpid();
  pid_ = fork();
  if (pid_ < 0) fail("cannot start {}: {}", words.front(), reason());
  setpgid(pid_, pid_);
  if (pid_ > 0) return;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  for (int number = 0; number < 3; ++number) dup2(streams[number].get(), number);
  if (getppid() == parent) execvpe(arguments[0], arguments.data(), variables.data());
  std::ignore = write(STDERR_FILENO, absent.data(), absent.size());
  _exit(127);
}

Child::~Child() {
  signal(SIGKILL);
  wait();
}

void Child::signal(int number) const {
  if (!status_) kill(-pid_, number);
}

void Child::reap(int flags) {
  int status = 0;
  const pid_t ended = waitpid(pid_, &status, flags);
  if (ended == pid_) status_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  if (ended < 0 && errno != EINTR) status_ = 1;
}

std::optional<int> Child::status() {
  if (!status_) reap(WNOHANG);
  return status_;
}

int Child::wait() {
  while (!status_) reap(0);
  return *status_;
}

Output output_of(const CommandLine& line, const Environment& inherited) {
  const ScratchFile out;
  const ScratchFile err;
  return {Child(line, inherited, out.path(), err.path()).wait(), text_of(out.path()), text_of(err.path())};
}

ScratchFile::ScratchFile() : file_(memfd_create("baleen", MFD_CLOEXEC)) {
  if (!file_) fail("cannot make a file in memory: {}", reason());
}

std::filesystem::path ScratchFile::path() const { return fmt::format("/proc/self/fd/{}", file_.get()); }

std::string text_of(const std::filesystem::path& path, size_t first_byte) {
  std::ifstream file(path);
  file.seekg(static_cast<std::streamoff>(first_byte));
  return {std::istreambuf_iterator<char>(file), {}};
}

int stop_signals() {
  hear_signals();
  return stops;
}

bool take_restart_signal() {
  hear_signals();
  return restart.exchange(false);
}

}  // namespace baleen::launch
