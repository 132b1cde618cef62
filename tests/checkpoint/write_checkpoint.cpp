// Writes a seeded checkpoint for programs that are not C++, such as tests/reference/generate.py.

#include <fmt/format.h>

#include <exception>

#include "checkpoint/checkpoints.h"
#include "checkpoint/file.h"
#include "core/units.h"

int main(int argc, char** argv) {
  if (argc != 5) {
    fmt::print(stderr, "usage: write_checkpoint CONFIG_JSON FOLDER SEED SHARDS\n");
    return 2;
  }
  try {
    baleen::write_checkpoint(argv[2], baleen::read_file(argv[1], baleen::kMiB), std::stoull(argv[3]),
                             std::stoi(argv[4]));
  } catch (const std::exception& error) {
    fmt::print(stderr, "error: {}\n", error.what());
    return 1;
  }
}
