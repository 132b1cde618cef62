#include "engine/switchboard.h"

#include "runtime/interrupted.h"

namespace baleen {
namespace {

Range followers_in(const Layout& layout, int group) {
  return {layout.group_ranks(group).first + 1, layout.group_size - 1};
}

}  // namespace

Switchboard::Switchboard(const Layout& layout, Network* network, FailureHandler failed)
    : layout_(layout),
      ranks_(layout.node_ranks(node_of(network))),
      inboxes_(ranks_.count),
      channel_(network, Topic::kRequests, std::bind_front(&Switchboard::hear, this), std::move(failed)) {}

template <class Change>
void Switchboard::post(Inbox& inbox, const Change& change) {
  {
    const std::lock_guard lock(inbox.mutex);
    change();
  }
  inbox.filled.notify_one();
}

Switchboard::Inbox& Switchboard::inbox_of(int rank) {
  require(ranks_.holds(rank), "rank {} is in another node", rank);
  return inboxes_[rank - ranks_.first];
}

void Switchboard::send_mail(int group, Mail mail) {
  const int leader = layout_.group_ranks(group).first;
  if (ranks_.holds(leader)) return deliver(group, std::move(mail));
  ByteWriter message;
  encode(message.write(Kind::kMail, group), mail);
  channel_.send(layout_.node_of(leader), message);
}

void Switchboard::send_order(int group, const std::shared_ptr<const Order>& order) {
  if (group == 0 && layout_.has_sides()) {
    ByteWriter message;
    encode(message.write(Kind::kFfnOrder, group), Order{order->agreement});
    for (int node = layout_.first_node(Side::kFfn); node < layout_.nodes; ++node)
      channel_.send(node, message);
  }
  deliver(followers_in(layout_, group), order);
  const int last_node = layout_.node_of(layout_.group_ranks(group).end() - 1);
  if (last_node == channel_.node()) return;
  ByteWriter message;
  encode(message.write(Kind::kOrder, group), *order);
  for (int node = channel_.node() + 1; node <= last_node; ++node) channel_.send(node, message);
}

void Switchboard::hear(int /*from*/, ByteReader& message) {
  const auto kind = message.read<Kind>();
  const auto group = message.read<int>();
  if (kind == Kind::kMail) {
    Mail mail;
    decode(message, mail);
    deliver(group, std::move(mail));
  } else {
    const auto order = std::make_shared<Order>();
    decode(message, *order);
    deliver(kind == Kind::kFfnOrder ? layout_.side_ranks(Side::kFfn) : followers_in(layout_, group), order);
  }
}

void Switchboard::deliver(int group, Mail mail) {
  Inbox& inbox = inbox_of(layout_.group_ranks(group).first);
  post(inbox, [&] { (inbox.mail ? *inbox.mail : inbox.mail.emplace()).append(std::move(mail)); });
}

void Switchboard::deliver(Range ranks, const std::shared_ptr<const Order>& order) {
  for (int rank = ranks.first; rank < ranks.end(); ++rank) {
    if (!ranks_.holds(rank)) continue;
    Inbox& inbox = inbox_of(rank);
    post(inbox, [&] { inbox.orders.push_back(order); });
  }
}

Mail Switchboard::take_mail(int rank, bool wait) {
  Inbox& inbox = inbox_of(rank);
  std::unique_lock lock(inbox.mutex);
  inbox.filled.wait(lock, [&] { return !wait || inbox.mail || inbox.interrupted; });
  if (inbox.interrupted) throw Interrupted();
  return std::exchange(inbox.mail, std::nullopt).value_or(Mail{});
}

std::shared_ptr<const Order> Switchboard::take_order(int rank) {
  Inbox& inbox = inbox_of(rank);
  std::unique_lock lock(inbox.mutex);
  inbox.filled.wait(lock, [&] { return !inbox.orders.empty() || inbox.interrupted; });
  if (inbox.interrupted) throw Interrupted();
  std::shared_ptr<const Order> order = std::move(inbox.orders.front());
  inbox.orders.pop_front();
  return order;
}

void Switchboard::interrupt() {
  for (Inbox& inbox : inboxes_) post(inbox, [&] { inbox.interrupted = true; });
}

}  // namespace baleen
