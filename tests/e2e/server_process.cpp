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

constexpr std::string_view kAddress = "://127.0.0.1:";

std::vector<char*> pointers_to(std::vector<std::string>& words) {
  std::vector<char*> pointers;
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

pid_t spawn(std::vector<std::string> words, std::vector<std::string> variables,
            const std::filesystem::path& log) {
  for (char** variable = environ; *variable != nullptr; ++variable) variables.emplace_back(*variable);
  const std::vector<char*> arguments = pointers_to(words);
  const std::vector<char*> environment = pointers_to(variables);
  const int file = open(log.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
  require(file >= 0, "cannot write {}", log.string());
  const pid_t pid = fork();
  if (pid == 0) {
    // A test that crashes leaves no server behind.
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(file, STDOUT_FILENO);
    dup2(file, STDERR_FILENO);
    execve(arguments[0], arguments.data(), environment.data());
    _exit(127);
  }
  close(file);
  require(pid > 0, "cannot start {}", words[0]);
  return pid;
}

}  // namespace

std::string Launch::config_json() const {
  const Json changes = {{"vocab_size", TinyTokenizer::kSize},
                        {"eos_token_id", TinyTokenizer::kEos},
                        {"max_position_embeddings", ServerProcess::kContext}};
  return tiny_config_json(model, merged(changes.dump(), config_changes));
}

ServerProcess::ServerProcess(const std::vector<std::string>& flags) : ServerProcess(Launch{flags}, NoWait{}) {
  await_serving();
}

ServerProcess::ServerProcess(const Launch& launch, NoWait) {
  const std::filesystem::path model = folder_.path() / "model";
  write_file(model / "config.json", launch.config_json());
  TinyTokenizer::write(model);
  for (const auto& [path, contents] : launch.files) write_file(model / path, contents);

  std::vector<std::string> words = {launch.program,
                                    "serve",
                                    launch.checkpoint.empty() ? model.string() : launch.checkpoint,
                                    "--port=0",
                                    launch.checkpoint.empty() ? "--load-format=dummy" : "--load-format=auto",
                                    "--device=" + launch.device,
                                    "--threads=1",
                                    "--served-model-name=tiny"};
  if (launch.routes) words = {launch.program, "route", "--port=0"};
  if (launch.launches) words = {launch.program, "launch", "--port=0", "--log-dir=" + folder_.path().string()};
  words.insert(words.end(), launch.flags.begin(), launch.flags.end());
  pid_ = spawn(std::move(words), launch.environment, folder_.path() / "log");
}

void ServerProcess::await_line(std::string_view part) {
  const auto is_there = [&] { return log().find(part) != std::string::npos; };
  eventually([&] { return is_there() || has_exited(); });
  require(is_there(), "the server never said '{}':\n{}", part, log());
}

void ServerProcess::await_serving() {
  await_line("Application startup complete.");
  const std::string text = log();
  require(text.find(kAddress) != std::string::npos, "the server did not start on loopback:\n{}", text);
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
