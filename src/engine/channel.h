#pragma once

#include <functional>
#include <mutex>
#include <string>
#include <vector>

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
  // A message may have any size, and goes over the network in parts of at most this.
  static constexpr size_t kPartBytes = size_t{4} << 20;
  static_assert(kPartBytes < kMaxMessageBytes);

  using Handler = std::function<void(int from, ByteReader& message)>;

  // `failed` hears what the handler throws.
  Channel(Network* network, Topic topic, Handler handler, FailureHandler failed);
  Channel(const Channel&) = delete;
  ~Channel();

  int node() const { return node_of(network_); }
  int nodes() const { return network_ == nullptr ? 1 : network_->nodes(); }

  void send(int node, const ByteWriter& message) const;
  void send_to_others(const ByteWriter& message) const;

 private:
  void receive(int from, bool last, Network::Bytes part);

  Network* network_;
  Topic topic_;
  Handler handler_;
  mutable std::mutex sending_;                       // keeps a message's parts together
  std::vector<std::vector<std::byte>> first_parts_;  // of the message that each node is sending
};

}  // namespace baleen
