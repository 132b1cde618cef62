#pragma once

// Several ranks as threads of the test.

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "ops/backend.h"

namespace baleen::test {

// The back ends of one node, by a name from support/backends.h. On the CPU each has one thread, and with
// "cuda" all are on one GPU, where more than 8 take turns. "turns" is CPU ranks that take turns.
std::vector<std::unique_ptr<Backend>> open_ranks(const std::string& name, int ranks, int first_rank = 0);

// Runs `work` with each index below `ranks`, all at once, and waits for all. Rethrows the earliest exception.
void on_ranks(int ranks, const std::function<void(int)>& work);

}  // namespace baleen::test
