#pragma once

#include <array>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "comm/network.h"

namespace baleen {

// A message that owns its bytes.
struct Letter {
  Letter(int sender, Topic about, Network::Bytes head_part, Network::Bytes body_part);

  int from;
  Topic topic;
  std::vector<std::byte> head;
  std::vector<std::byte> body;
};

// Throws Error unless Network::send may take this.
void check_message(int node, int nodes, Network::Bytes head, Network::Bytes body);

// A network's handlers, and what is kept until there is one.
class Mailroom {
 public:
  // For any thread. The network's own must then call catch_up().
  void listen(Topic topic, Network::Handler handler);
  void on_loss(Network::LossHandler handler);

  // For the network's own thread.
  void deliver(int from, Topic topic, Network::Bytes head, Network::Bytes body);
  void report_loss(int node, std::string why);
  void catch_up();
  size_t kept_bytes() const { return kept_bytes_; }

 private:
  using Lock = std::unique_lock<std::mutex>;

  template <class Function>
  void replace(std::shared_ptr<Function>& slot, Function handler);
  template <class Function, class... Args>
  void call(Lock& lock, std::shared_ptr<Function> handler, const Args&... args);
  bool deliver_one_kept(Lock& lock);

  std::mutex mutex_;  // not held while a handler runs
  std::condition_variable returned_;
  std::array<std::shared_ptr<Network::Handler>, kTopics> handlers_;
  std::shared_ptr<Network::LossHandler> loss_handler_;
  const void* running_ = nullptr;
  std::thread::id runner_;

  std::array<std::deque<Letter>, kTopics> kept_;
  std::deque<std::pair<int, std::string>> kept_losses_;
  size_t kept_bytes_ = 0;
};

}  // namespace baleen
