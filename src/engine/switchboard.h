#pragma once

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "engine/channel.h"
#include "engine/messages.h"

namespace baleen {

// Takes mail to leaders and orders to members, in this node or another. Sending never waits.
class Switchboard {
 public:
  Switchboard(const Layout& layout, Network* network, FailureHandler failed);

  void send_mail(int group, Mail mail);
  // To every member but the leader. FFN ranks follow the first group, and get its agreement without rows.
  void send_order(int group, const std::shared_ptr<const Order>& order);

  // For this node's ranks, which sleep here when they have nothing to do. Both throw Interrupted.
  Mail take_mail(int rank, bool wait);
  std::shared_ptr<const Order> take_order(int rank);

  void interrupt();

 private:
  enum class Kind : uint8_t { kMail, kOrder, kFfnOrder };

  struct Inbox {
    std::mutex mutex;
    std::condition_variable filled;
    std::optional<Mail> mail;
    std::deque<std::shared_ptr<const Order>> orders;
    bool interrupted = false;
  };

  template <class Change>
  static void post(Inbox& inbox, const Change& change);
  Inbox& inbox_of(int rank);
  void deliver(int group, Mail mail);
  void deliver(Range ranks, const std::shared_ptr<const Order>& order);
  void hear(int from, ByteReader& message);

  const Layout layout_;
  const Range ranks_;
  std::vector<Inbox> inboxes_;
  Channel channel_;
};

}  // namespace baleen
