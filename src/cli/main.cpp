#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#include "cli/commands.h"

int main(int argc, char** argv) {
  std::vector<std::string> environment;
  for (char** entry = environ; *entry != nullptr; ++entry) environment.emplace_back(*entry);
  const std::vector<std::string> words(argv + (argc > 0 ? 1 : 0), argv + argc);
  const int status = baleen::run_program(words, environment);
  if (status == 0) return 0;
  // A failed engine's threads are left running, and the libraries' exit handlers could wait for them.
  std::fflush(stdout);
  std::_Exit(status);
}
