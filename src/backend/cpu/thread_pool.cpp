#include "backend/cpu/thread_pool.h"

#include <hwy/cache_control.h>
#include <pthread.h>

#include <chrono>
#include <system_error>
#include <utility>

#include "core/error.h"

namespace baleen::cpu {

template <class Condition>
void ThreadPool::Signal::await(const Condition& holds) {
  // Longer than the gaps within a step, and several times what it costs to sleep and wake.
  constexpr std::chrono::microseconds kSpin{100};
  using Clock = std::chrono::steady_clock;
  for (const Clock::time_point deadline = Clock::now() + kSpin; Clock::now() < deadline;) {
    for (int i = 0; i < 16; ++i) {
      if (holds()) return;
      hwy::Pause();
    }
  }
  // With a condition variable, the threads would wake one after another through its mutex.
  ++sleepers_;
  for (int seen = wakings_; !holds(); seen = wakings_) wakings_.wait(seen);
  --sleepers_;
}

void ThreadPool::Signal::notify() {
  if (sleepers_ == 0) return;
  ++wakings_;
  wakings_.notify_all();
}

ThreadPool::ThreadPool(int threads) {
  try {
    for (int thread = 1; thread < threads; ++thread) {
      workers_.emplace_back([this, thread] {
        pthread_setname_np(pthread_self(), "baleen-cpu");
        while (!stopping_) {
          take_tasks(thread);
          posted_.await([this] { return unclaimed_ > 0 || stopping_; });
        }
      });
    }
  } catch (const std::system_error& error) {
    stop();
    fail("cannot start {} threads ({}); ask for fewer with --threads", threads, error.what());
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  stopping_ = true;
  posted_.notify();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::run_job(const Job& job) {
  if (job.count <= 1) {
    if (job.count == 1) job.call(job.closure, 0, 0);
    return;
  }
  const std::lock_guard lock(turn_);
  job_ = job;
  unfinished_ = job.count;
  unclaimed_ = job.count;
  posted_.notify();
  take_tasks(0);
  finished_.await([this] { return unfinished_ == 0; });
  if (failed_.exchange(false)) std::rethrow_exception(std::exchange(failure_, nullptr));
}

void ThreadPool::take_tasks(int thread) {
  // A late decrement either drives the count below zero, which is harmless, or is a fair claim on the next
  // job. Once a thread has a task, its job lasts until it reports below.
  int done = 0;
  for (int ticket = 0; unclaimed_ > 0 && (ticket = unclaimed_--) > 0; ++done) {
    if (failed_) continue;
    try {
      job_.call(job_.closure, job_.count - ticket, thread);
    } catch (...) {
      if (!failed_.exchange(true)) failure_ = std::current_exception();
    }
  }
  if (done > 0 && (unfinished_ -= done) == 0) finished_.notify();
}

}  // namespace baleen::cpu
