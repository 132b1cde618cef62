#pragma once

// What the operating system lets this process use. `root` is where /proc and /sys are found.

#include <filesystem>
#include <optional>
#include <string>

#include "ops/backend.h"

namespace baleen::cpu {

std::string processor_name(const std::filesystem::path& root = "/");

// The tightest quota of the process's control groups, in whole processors, rounded up.
std::optional<int> processor_quota(const std::filesystem::path& root = "/");

// The processors in the affinity mask, or the quota if that is less.
int usable_processors();

// The machine's memory, within the limits of the control groups. Cached files count as free.
MemoryUse host_memory(const std::filesystem::path& root = "/");

}  // namespace baleen::cpu
