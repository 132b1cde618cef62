#include "transfer/task_thread.h"

#include "core/error.h"

namespace baleen::transfer {

void TaskThread::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  posted_.notify_one();
  if (thread_.joinable()) thread_.join();
}

void TaskThread::post(Task task, Seconds delay) {
  {
    const std::lock_guard lock(mutex_);
    tasks_.emplace(Clock::now() + std::chrono::duration_cast<Clock::duration>(delay), std::move(task));
  }
  posted_.notify_one();
}

void TaskThread::run() {
  for (std::unique_lock lock(mutex_); !stopping_;) {
    if (tasks_.empty()) {
      posted_.wait(lock);
    } else if (const Clock::time_point due = tasks_.begin()->first; due > Clock::now()) {
      posted_.wait_until(lock, due);
    } else {
      const Task task = std::move(tasks_.extract(tasks_.begin()).mapped());
      lock.unlock();
      try {
        task();
      } catch (const std::exception& error) {
        return failed_(fmt::format("handing KV over failed: {}", error.what()));
      }
      lock.lock();
    }
  }
}

}  // namespace baleen::transfer
