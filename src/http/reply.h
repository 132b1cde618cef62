#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "http/message.h"

namespace baleen::http {

enum class ClientEvent : uint8_t {
  kCaughtUp,  // a stream that `write` asked to pause may go on
  kLeft,      // the connection was closed
  kStalled,   // the client stopped reading, and was dropped
};

// Carries one answer from whichever thread makes it to the connection's.
class Channel {
 public:
  // What has been made since the connection last looked.
  struct Output {
    std::optional<Response> head;
    bool streamed = false;
    std::string bytes;
    bool complete = false;
    bool abandoned = false;  // it will never be complete
  };

  // `wake` is called when there is something to take, once for each `take`.
  Channel(size_t backlog_bytes, std::function<void()> wake);

  Output take();
  // Tells the watcher, now or when there is one, that the client has gone. Only the first call counts.
  void lose(ClientEvent how);
  // After this `wake` is not called again.
  void detach();

 private:
  friend class Reply;

  void wake_locked();

  const size_t backlog_bytes_;
  std::mutex mutex_;
  std::function<void()> wake_;
  bool woken_ = false;
  Output output_;
  std::optional<ClientEvent> lost_;
  std::function<void(ClientEvent)> watcher_;
};

// A handler's end of a Channel: either `send`, or `open`, any number of `write`s and `close`. It may move
// between threads, and no call waits for the network. Dropping it unfinished cuts the connection.
class Reply {
 public:
  explicit Reply(std::shared_ptr<Channel> channel) : channel_(std::move(channel)) {}
  Reply(Reply&&) = default;
  Reply& operator=(Reply&&) = delete;
  ~Reply();

  // False once it has been moved from.
  explicit operator bool() const { return channel_ != nullptr; }

  void send(Response response);

  void open(Response head);
  // Always takes the bytes. False asks the caller to write no more until kCaughtUp.
  bool write(std::string_view bytes);
  void close();

  // The watcher is called on the server's thread, or at once if the client has already gone.
  void watch(std::function<void(ClientEvent)> watcher);

 private:
  std::shared_ptr<Channel> channel_;
};

}  // namespace baleen::http
