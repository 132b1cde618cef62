#include "engine/channel.h"

namespace baleen {

Channel::Channel(Network* network, Topic topic, Handler handler, FailureHandler failed)
    : network_(network), topic_(topic) {
  if (network == nullptr) return;
  network->listen(topic, [handle = std::move(handler), report = std::move(failed), self = node()](
                             int from, Network::Bytes head, Network::Bytes /*body*/) {
    try {
      ByteReader message(head);
      handle(from, message);
      message.expect_end();
    } catch (const std::exception& error) {
      report(fmt::format("node {} cannot use a message from node {}: {}", self, from, error.what()));
    }
  });
}

Channel::~Channel() {
  if (network_ != nullptr) network_->listen(topic_, {});
}

void Channel::send_to_others(const ByteWriter& message) const {
  for (int other = 0; other < nodes(); ++other) {
    if (other != node()) send(other, message);
  }
}

}  // namespace baleen
