#pragma once

#include <functional>
#include <string>

#include "comm/bytes.h"
#include "comm/network.h"

namespace baleen {

using FailureHandler = std::function<void(const std::string& cause)>;

inline int node_of(const Network* network) { return network == nullptr ? 0 : network->node(); }

// One topic of a network, listened to for as long as this lives. As a class's last member it hears nothing
// before the others are made, or after they are gone. Without a network there is one node, and nobody to
// hear.
class Channel {
 public:
  using Handler = std::function<void(int from, ByteReader& message)>;

  // `failed` hears what the handler throws.
  Channel(Network* network, Topic topic, Handler handler, FailureHandler failed);
  Channel(const Channel&) = delete;
  ~Channel();

  int node() const { return node_of(network_); }
  int nodes() const { return network_ == nullptr ? 1 : network_->nodes(); }

  void send(int node, const ByteWriter& message) const { network_->send(node, topic_, message.bytes()); }
  void send_to_others(const ByteWriter& message) const;

 private:
  Network* network_;
  Topic topic_;
};

}  // namespace baleen
