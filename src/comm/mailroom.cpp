#include "comm/mailroom.h"

#include "core/error.h"

namespace baleen {
namespace {

size_t footprint(const Letter& letter) { return sizeof(Letter) + letter.head.size() + letter.body.size(); }

}  // namespace

Letter::Letter(int sender, Topic about, Network::Bytes head_part, Network::Bytes body_part)
    : from(sender),
      topic(about),
      head(head_part.begin(), head_part.end()),
      body(body_part.begin(), body_part.end()) {}

void check_message(int node, int nodes, Network::Bytes head, Network::Bytes body) {
  require(node >= 0 && node < nodes, "there is no node {} among {}", node, nodes);
  require(head.size() + body.size() <= kMaxMessageBytes,
          "a message of {} bytes for node {} is over the limit of {}", head.size() + body.size(), node,
          kMaxMessageBytes);
}

template <class Function>
void Mailroom::replace(std::shared_ptr<Function>& slot, Function handler) {
  std::shared_ptr<Function> other = handler ? std::make_shared<Function>(std::move(handler)) : nullptr;
  Lock lock(mutex_);
  slot.swap(other);
  if (other && runner_ != std::this_thread::get_id()) {
    returned_.wait(lock, [&] { return running_ != other.get(); });
  }
}

template <class Function, class... Args>
void Mailroom::call(Lock& lock, std::shared_ptr<Function> handler, const Args&... args) {
  running_ = handler.get();
  runner_ = std::this_thread::get_id();
  lock.unlock();
  (*handler)(args...);
  handler.reset();
  lock.lock();
  running_ = nullptr;
  returned_.notify_all();
}

void Mailroom::listen(Topic topic, Network::Handler handler) {
  replace(handlers_[static_cast<size_t>(topic)], std::move(handler));
}

void Mailroom::on_loss(Network::LossHandler handler) { replace(loss_handler_, std::move(handler)); }

void Mailroom::deliver(int from, Topic topic, Network::Bytes head, Network::Bytes body) {
  const auto index = static_cast<size_t>(topic);
  Lock lock(mutex_);
  while (deliver_one_kept(lock)) {
  }
  if (handlers_[index]) {
    call(lock, handlers_[index], from, head, body);
  } else {
    kept_bytes_ += footprint(kept_[index].emplace_back(from, topic, head, body));
  }
}

void Mailroom::report_loss(int node, std::string why) {
  kept_losses_.emplace_back(node, std::move(why));
  catch_up();
}

void Mailroom::catch_up() {
  Lock lock(mutex_);
  while (deliver_one_kept(lock)) {
  }
}

// Messages go before losses.
bool Mailroom::deliver_one_kept(Lock& lock) {
  for (size_t topic = 0; topic < kTopics; ++topic) {
    if (kept_[topic].empty() || !handlers_[topic]) continue;
    const Letter letter = std::move(kept_[topic].front());
    kept_[topic].pop_front();
    kept_bytes_ -= footprint(letter);
    call(lock, handlers_[topic], letter.from, letter.head, letter.body);
    return true;
  }
  if (kept_losses_.empty() || !loss_handler_) return false;
  const auto [node, why] = std::move(kept_losses_.front());
  kept_losses_.pop_front();
  call(lock, loss_handler_, node, why);
  return true;
}

}  // namespace baleen
