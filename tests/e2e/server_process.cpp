#include "e2e/server_process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <iterator>

#include "core/error.h"
#include "text/tiny_tokenizer.h"

namespace baleen {
namespace {

constexpr std::string_view kAddress = "http://127.0.0.1:";

pid_t spawn(std::vector<std::string> words, const std::filesystem::path& log) {
  std::vector<char*> arguments;
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  const int file = open(log.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
  require(file >= 0, "cannot write {}", log.string());
  const pid_t pid = fork();
  if (pid == 0) {
    // A test that crashes leaves no server behind.
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(file, STDOUT_FILENO);
    dup2(file, STDERR_FILENO);
    execv(arguments[0], arguments.data());
    _exit(127);
  }
  close(file);
  require(pid > 0, "cannot start {}", words[0]);
  return pid;
}

}  // namespace

ServerProcess::ServerProcess(const std::vector<std::string>& flags) {
  const std::filesystem::path model = folder_.path() / "model";
  const Json changes = {{"vocab_size", TinyTokenizer::kSize},
                        {"eos_token_id", TinyTokenizer::kEos},
                        {"max_position_embeddings", kContext}};
  write_file(model / "config.json", tiny_config_json("v3", changes.dump()));
  TinyTokenizer::write(model);

  std::vector<std::string> words = {
      BALEEN_BINARY,         "serve",        model,         "--port=0",
      "--load-format=dummy", "--device=cpu", "--threads=1", "--served-model-name=tiny"};
  words.insert(words.end(), flags.begin(), flags.end());
  pid_ = spawn(std::move(words), folder_.path() / "log");

  const auto is_ready = [&] { return log().find("Application startup complete.") != std::string::npos; };
  eventually([&] { return is_ready() || has_exited(); });
  const std::string text = log();
  if (!is_ready() || text.find(kAddress) == std::string::npos) {
    kill();
    fail("the server did not start on loopback:\n{}", text);
  }
  port_ = static_cast<uint16_t>(std::stoi(text.substr(text.find(kAddress) + kAddress.size())));
}

ServerProcess::~ServerProcess() { kill(); }

Answer ServerProcess::get(std::string_view path, std::string_view headers) const {
  return Client(port_).get(path, headers);
}

Answer ServerProcess::post(std::string_view path, std::string_view body, std::string_view headers) const {
  return Client(port_).post(path, body, headers);
}

std::string ServerProcess::log() const {
  std::ifstream file(folder_.path() / "log");
  return {std::istreambuf_iterator<char>(file), {}};
}

void ServerProcess::signal(int number) const {
  if (pid_ > 0) ::kill(pid_, number);
}

int ServerProcess::wait() {
  const bool exited = eventually([&] { return has_exited(); });
  require(exited, "the server did not exit:\n{}", log());
  return WIFEXITED(status_) ? WEXITSTATUS(status_) : 128 + WTERMSIG(status_);
}

bool ServerProcess::has_exited() {
  if (pid_ > 0 && waitpid(pid_, &status_, WNOHANG) == pid_) pid_ = 0;
  return pid_ == 0;
}

void ServerProcess::kill() {
  signal(SIGKILL);
  if (pid_ > 0) waitpid(std::exchange(pid_, 0), &status_, 0);
}

}  // namespace baleen
