#include "http/reply.h"

#include <utility>

namespace baleen::http {

Channel::Channel(size_t backlog_bytes, std::function<void()> wake)
    : backlog_bytes_(backlog_bytes), wake_(std::move(wake)) {}

Channel::Output Channel::take() {
  std::unique_lock lock(mutex_);
  woken_ = false;
  Output taken{.head = std::exchange(output_.head, std::nullopt),
               .streamed = output_.streamed,
               .bytes = std::exchange(output_.bytes, {}),
               .complete = output_.complete,
               .abandoned = output_.abandoned};
  const auto watcher = taken.bytes.size() >= backlog_bytes_ ? watcher_ : nullptr;
  lock.unlock();
  if (watcher) watcher(ClientEvent::kCaughtUp);
  return taken;
}

void Channel::lose(ClientEvent how) {
  std::unique_lock lock(mutex_);
  if (lost_) return;
  lost_ = how;
  const auto watcher = std::exchange(watcher_, nullptr);
  lock.unlock();
  if (watcher) watcher(how);
}

void Channel::detach() {
  const std::lock_guard lock(mutex_);
  wake_ = nullptr;
}

void Channel::wake_locked() {
  if (wake_ && !std::exchange(woken_, true)) wake_();
}

Reply::~Reply() {
  if (!channel_) return;
  const std::lock_guard lock(channel_->mutex_);
  channel_->watcher_ = nullptr;
  if (channel_->output_.complete) return;
  channel_->output_.abandoned = true;
  channel_->wake_locked();
}

void Reply::send(Response response) {
  const std::lock_guard lock(channel_->mutex_);
  channel_->output_.head = std::move(response);
  channel_->output_.complete = true;
  channel_->wake_locked();
}

void Reply::open(Response head) {
  const std::lock_guard lock(channel_->mutex_);
  channel_->output_.head = std::move(head);
  channel_->output_.streamed = true;
  channel_->wake_locked();
}

bool Reply::write(std::string_view bytes) {
  const std::lock_guard lock(channel_->mutex_);
  channel_->output_.bytes += bytes;
  channel_->wake_locked();
  return channel_->output_.bytes.size() < channel_->backlog_bytes_;
}

void Reply::close() {
  const std::lock_guard lock(channel_->mutex_);
  channel_->output_.complete = true;
  channel_->wake_locked();
}

void Reply::watch(std::function<void(ClientEvent)> watcher) {
  std::unique_lock lock(channel_->mutex_);
  if (const auto lost = channel_->lost_) {
    lock.unlock();
    watcher(*lost);
  } else {
    channel_->watcher_ = std::move(watcher);
  }
}

}  // namespace baleen::http
