#include "backend/cpu/thread_pool.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <latch>

#include "core/error.h"

namespace baleen::cpu {
namespace {

// Also catches two tasks that run at once under one thread's number.
void expect_each_task_once(ThreadPool& pool, int count) {
  std::vector<int> runs(count);
  std::vector<std::atomic<int>> busy(pool.threads());
  pool.run(count, [&](int index, int thread) {
    EXPECT_EQ(busy.at(thread)++, 0);
    ++runs.at(index);
    --busy[thread];
  });
  ASSERT_EQ(std::ranges::count(runs, 1), count);
}

// The tasks wait for each other, so this returns only if every thread takes one.
void gather_all_threads(ThreadPool& pool) {
  std::latch all(pool.threads());
  pool.run(pool.threads(), [&](int, int) { all.arrive_and_wait(); });
}

int sleeping_workers() {
  int count = 0;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string status;
    std::getline(std::ifstream(task.path() / "stat"), status);
    count += status.find("(baleen-cpu) S") != std::string::npos ? 1 : 0;
  }
  return count;
}

TEST(ThreadPool, RunsEachTaskOnceThroughManyShortJobs) {
  for (const int threads : {1, 2, 5}) {
    ThreadPool pool(threads);
    for (int job = 0; job < 5000 && !HasFailure(); ++job) expect_each_task_once(pool, job * 7 % 23);
  }
}

TEST(ThreadPool, IdleThreadsSleepAndAllWakeAgain) {
  ThreadPool pool(4);
  for (int round = 0; round < 3; ++round) {
    gather_all_threads(pool);
    for (int look = 0; look < 30'000 && sleeping_workers() < 3; ++look) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    ASSERT_EQ(sleeping_workers(), 3);
  }
}

TEST(ThreadPool, RethrowsFromAnyThreadAndCarriesOn) {
  ThreadPool pool(3);
  for (int failing = 0; failing < pool.threads(); ++failing) {
    std::latch all(pool.threads());
    const auto task = [&](int, int thread) {
      all.arrive_and_wait();
      require(thread != failing, "a planted failure");
    };
    EXPECT_THROW(pool.run(pool.threads(), task), Error);
    expect_each_task_once(pool, 50);
  }
}

TEST(ThreadPool, CallersTakeTurns) {
  ThreadPool pool(3);
  const auto call = [&] {
    for (int job = 0; job < 1000; ++job) expect_each_task_once(pool, job % 9);
  };
  const std::jthread other(call);
  call();
}

}  // namespace
}  // namespace baleen::cpu
