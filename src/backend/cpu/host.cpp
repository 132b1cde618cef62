#include "backend/cpu/host.h"

#include <sched.h>

#include <algorithm>
#include <fstream>
#include <sstream>
#include <thread>
#include <vector>

#include "core/error.h"

namespace baleen::cpu {
namespace {

namespace fs = std::filesystem;

// The numbers that a file begins with. There are none if it is missing or says "max".
std::vector<int64_t> numbers_in(const fs::path& file) {
  std::vector<int64_t> numbers;
  std::ifstream in(file);
  for (int64_t number = 0; in >> number;) numbers.push_back(number);
  return numbers;
}

// The number after `key` in a file of such lines, or zero.
int64_t field_of(const fs::path& file, std::string_view key) {
  std::ifstream in(file);
  for (std::string line; std::getline(in, line);) {
    std::istringstream words(line);
    std::string name;
    int64_t value = 0;
    if (words >> name >> value && name == key) return value;
  }
  return 0;
}

struct ControlGroup {
  fs::path folder;
  bool unified = false;  // version 2
};

// The groups that may limit this resource: the process's own and all above them. In a container the lower
// ones often do not exist, since its own group is mounted at the top.
std::vector<ControlGroup> control_groups(const fs::path& root, const std::string& controller) {
  std::vector<ControlGroup> groups;
  std::ifstream in(root / "proc/self/cgroup");
  for (std::string line; std::getline(in, line);) {
    std::istringstream fields(line);
    std::string id;
    std::string controllers;
    std::string path;
    std::getline(std::getline(std::getline(fields, id, ':'), controllers, ':'), path);
    const bool unified = controllers.empty();
    if (!unified &&
        fmt::format(",{},", controllers).find(fmt::format(",{},", controller)) == std::string::npos) {
      continue;
    }
    fs::path folder = root / "sys/fs/cgroup" / controllers;
    groups.push_back({folder, unified});
    for (const fs::path& part : fs::path(path).relative_path()) groups.push_back({folder /= part, unified});
  }
  return groups;
}

}  // namespace

std::string processor_name(const fs::path& root) {
  std::ifstream in(root / "proc/cpuinfo");
  for (std::string line; std::getline(in, line);) {
    const size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "CPU";
}

std::optional<int> processor_quota(const fs::path& root) {
  std::optional<int> tightest;
  for (const auto& [folder, unified] : control_groups(root, "cpu")) {
    std::vector<int64_t> times = numbers_in(folder / (unified ? "cpu.max" : "cpu.cfs_quota_us"));
    for (const int64_t period : numbers_in(folder / "cpu.cfs_period_us")) times.push_back(period);
    if (times.size() != 2 || times[0] <= 0 || times[1] <= 0) continue;
    const auto processors = static_cast<int>(ceil_div(times[0], times[1]));
    tightest = std::min(tightest.value_or(processors), processors);
  }
  return tightest;
}

int usable_processors() {
  cpu_set_t allowed;
  const int count = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                        ? CPU_COUNT(&allowed)
                        : static_cast<int>(std::thread::hardware_concurrency());
  return std::max(1, std::min(count, processor_quota().value_or(count)));
}

MemoryUse host_memory(const fs::path& root) {
  const fs::path meminfo = root / "proc/meminfo";
  int64_t total = field_of(meminfo, "MemTotal:") * 1024;
  int64_t available = field_of(meminfo, "MemAvailable:") * 1024;
  require(total > 0, "cannot tell how much memory there is: {} is missing or has no MemTotal",
          meminfo.string());

  for (const auto& [folder, unified] : control_groups(root, "memory")) {
    const std::vector<int64_t> limit =
        numbers_in(folder / (unified ? "memory.max" : "memory.limit_in_bytes"));
    if (limit.empty()) continue;
    const std::vector<int64_t> used =
        numbers_in(folder / (unified ? "memory.current" : "memory.usage_in_bytes"));
    const fs::path stat = folder / "memory.stat";
    const int64_t cached = field_of(stat, unified ? "active_file" : "total_active_file") +
                           field_of(stat, unified ? "inactive_file" : "total_inactive_file");
    const int64_t held = std::clamp<int64_t>((used.empty() ? 0 : used[0]) - cached, 0, limit[0]);
    total = std::min(total, limit[0]);
    available = std::min(available, limit[0] - held);
  }
  return {static_cast<size_t>(total), static_cast<size_t>(available)};
}

}  // namespace baleen::cpu
