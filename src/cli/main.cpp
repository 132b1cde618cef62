#include <unistd.h>

#include <string>
#include <vector>

#include "cli/commands.h"

int main(int argc, char** argv) {
  std::vector<std::string> environment;
  for (char** entry = environ; *entry != nullptr; ++entry) environment.emplace_back(*entry);
  const std::vector<std::string> words(argv + (argc > 0 ? 1 : 0), argv + argc);
  return baleen::run_program(words, environment);
}
