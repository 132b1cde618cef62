#include "backend/cpu/host.h"

#include <gmock/gmock.h>
#include <sched.h>

#include <thread>

#include "checkpoint/checkpoints.h"
#include "core/error.h"
#include "core/units.h"

namespace baleen::cpu {
namespace {

// A made-up machine with 64 GiB, of which 48 are available.
class Host : public testing::Test {
 protected:
  Host() { write("proc/meminfo", "MemTotal:  67108864 kB\nMemFree:  1024 kB\nMemAvailable:  50331648 kB\n"); }

  void write(const std::string& file, const std::string& text) { write_file(root() / file, text); }
  std::filesystem::path root() const { return folder_.path(); }
  static std::string gib(size_t count) { return std::to_string(count * kGiB) + "\n"; }

 private:
  TemporaryFolder folder_;
};

TEST_F(Host, WithoutLimitsHasTheWholeMachine) {
  write("proc/self/cgroup", "0::/user\n");
  write("sys/fs/cgroup/user/memory.max", "max\n");
  write("sys/fs/cgroup/user/cpu.max", "max 100000\n");
  write("proc/cpuinfo", "processor\t: 0\nmodel name\t: Fast Chip 9\n");
  EXPECT_THAT(host_memory(root()), testing::FieldsAre(64 * kGiB, 48 * kGiB));
  EXPECT_EQ(processor_quota(root()), std::nullopt);
  EXPECT_EQ(processor_name(root()), "Fast Chip 9");
}

TEST_F(Host, TakesTheTightestOfNestedUnifiedGroups) {
  write("proc/self/cgroup", "0::/pod/server\n");
  write("sys/fs/cgroup/pod/memory.max", gib(16));
  write("sys/fs/cgroup/pod/memory.current", gib(15));
  write("sys/fs/cgroup/pod/memory.stat",
        "file " + gib(9) + "inactive_file " + gib(4) + "active_file " + gib(1));
  write("sys/fs/cgroup/pod/cpu.max", "250000 100000\n");
  write("sys/fs/cgroup/pod/server/memory.max", gib(12));
  write("sys/fs/cgroup/pod/server/memory.current", gib(1));
  write("sys/fs/cgroup/pod/server/cpu.max", "800000 100000\n");
  EXPECT_THAT(host_memory(root()), testing::FieldsAre(12 * kGiB, 6 * kGiB));
  EXPECT_EQ(processor_quota(root()), 3);
}

TEST_F(Host, ReadsVersionOneAsAContainerSeesIt) {
  write("proc/self/cgroup", "5:cpuset:/\n4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n0::/\n");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", gib(8));
  write("sys/fs/cgroup/memory/memory.usage_in_bytes", gib(5));
  write("sys/fs/cgroup/memory/memory.stat", "inactive_file 0\ntotal_inactive_file " + gib(2));
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  EXPECT_THAT(host_memory(root()), testing::FieldsAre(8 * kGiB, 5 * kGiB));
  EXPECT_EQ(processor_quota(root()), 1);

  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
  EXPECT_THAT(host_memory(root()), testing::FieldsAre(64 * kGiB, 48 * kGiB));
  EXPECT_EQ(processor_quota(root()), std::nullopt);
}

TEST_F(Host, DoesNotGuessAtMemory) { EXPECT_THROW(host_memory(root() / "absent"), Error); }

TEST_F(Host, KeepsToTheAffinityMask) {
  std::jthread([] {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
    EXPECT_EQ(usable_processors(), 1);
  }).join();
}

}  // namespace
}  // namespace baleen::cpu
