#include "engine/channel.h"

namespace baleen {

Channel::Channel(Network* network, Topic topic, Handler handler, FailureHandler failed)
    : network_(network), topic_(topic), handler_(std::move(handler)), first_parts_(nodes()) {
  if (network == nullptr) return;
  network->listen(
      topic, [this, report = std::move(failed)](int from, Network::Bytes head, Network::Bytes body) {
        try {
          receive(from, ByteReader(head).read<bool>(), body);
        } catch (const std::exception& error) {
          report(fmt::format("node {} cannot use a message from node {}: {}", node(), from, error.what()));
        }
      });
}

Channel::~Channel() {
  if (network_ != nullptr) network_->listen(topic_, {});
}

void Channel::send(int node, const ByteWriter& message) const {
  const std::lock_guard lock(sending_);
  Network::Bytes rest = message.bytes();
  for (; rest.size() > kPartBytes; rest = rest.subspan(kPartBytes))
    network_->send(node, topic_, bytes_of(false), rest.first(kPartBytes));
  network_->send(node, topic_, bytes_of(true), rest);
}

void Channel::receive(int from, bool last, Network::Bytes part) {
  std::vector<std::byte>& earlier = first_parts_[from];
  if (!last || !earlier.empty()) earlier.insert(earlier.end(), part.begin(), part.end());
  if (!last) return;
  const std::vector<std::byte> joined = std::exchange(earlier, {});
  ByteReader message(joined.empty() ? part : Network::Bytes(joined));
  handler_(from, message);
  message.expect_end();
}

void Channel::send_to_others(const ByteWriter& message) const {
  for (int other = 0; other < nodes(); ++other) {
    if (other != node()) send(other, message);
  }
}

}  // namespace baleen
