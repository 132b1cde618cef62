#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <thread>

namespace baleen::transfer {

using Seconds = std::chrono::duration<double>;

// Runs tasks one at a time. Those that are due run in the order in which they were posted.
class TaskThread {
 public:
  using Task = std::function<void()>;
  using Failed = std::function<void(const std::string& cause)>;

  // A task that throws is the last to run.
  explicit TaskThread(Failed failed) : failed_(std::move(failed)) {}
  ~TaskThread() { stop(); }

  // Tasks run only between these two.
  void start() { thread_ = std::thread(&TaskThread::run, this); }
  void stop();

  // From any thread.
  void post(Task task, Seconds delay = {});

 private:
  using Clock = std::chrono::steady_clock;

  void run();

  const Failed failed_;
  std::mutex mutex_;
  std::condition_variable posted_;
  std::multimap<Clock::time_point, Task> tasks_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace baleen::transfer
