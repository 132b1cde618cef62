#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace baleen {

using Task = std::function<void()>;

// Threads that run tasks in the order posted. A task must not throw.
class Workers {
 public:
  explicit Workers(int threads);
  ~Workers() { stop(); }

  void post(Task task);
  // Waits for the tasks that have started. The rest, and any posted later, never run.
  void stop();

 private:
  void work();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Task> tasks_;
  bool stopped_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace baleen
