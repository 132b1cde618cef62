#pragma once

#include <algorithm>
#include <atomic>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include "core/arithmetic.h"

namespace baleen::cpu {

// Threads that share out numbered tasks with the thread that calls run(). A job is over when its tasks are
// done, whoever did them, so a thread that is asleep or has lost its processor between tasks delays nothing.
// Threads spin briefly for the next job, then sleep.
class ThreadPool {
 public:
  explicit ThreadPool(int threads);  // including the caller's
  ~ThreadPool();

  int threads() const { return static_cast<int>(workers_.size()) + 1; }

  // Calls task(index, thread) for each index below `count`, starting them in ascending order. No two of them
  // run at once with the same `thread`, which is below threads(). If one throws, those that have not started
  // are skipped and the exception is rethrown here. Callers on several threads take turns; a task may not
  // call.
  template <class Task>
  void run(int count, const Task& task) {
    run_job({count, &task, [](const void* closure, int index, int thread) {
               (*static_cast<const Task*>(closure))(index, thread);
             }});
  }

  // Calls task(row) for each row, in runs that are worth a hand-off if a row has this many elements.
  template <class Task>
  void for_each_row(int rows, int row_elements, const Task& task) {
    const int run_length = std::max(1, (1 << 14) / std::max(1, row_elements));
    run(ceil_div(rows, run_length), [&](int index, int) {
      for (int row = index * run_length; row < std::min(rows, (index + 1) * run_length); ++row) task(row);
    });
  }

 private:
  struct Job {
    int count = 0;
    const void* closure = nullptr;
    void (*call)(const void* closure, int index, int thread) = nullptr;
  };

  // Wakes threads that wait for a condition on sequentially consistent atomics.
  class Signal {
   public:
    template <class Condition>
    void await(const Condition& holds);
    void notify();

   private:
    std::atomic<int> wakings_ = 0;
    std::atomic<int> sleepers_ = 0;
  };

  void run_job(const Job& job);
  void take_tasks(int thread);
  void stop();

  std::mutex turn_;
  Job job_;  // read only by a thread that holds one of its tasks
  std::atomic<bool> failed_ = false;
  std::exception_ptr failure_;
  std::atomic<bool> stopping_ = false;
  alignas(64) std::atomic<int> unclaimed_ = 0;
  alignas(64) std::atomic<int> unfinished_ = 0;
  alignas(64) Signal posted_;
  Signal finished_;
  std::vector<std::thread> workers_;
};

}  // namespace baleen::cpu
