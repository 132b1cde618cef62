#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace baleen {

enum class Topic : uint8_t {
  kBoxes,
  kSteps,
  kRequests,
  kStartUp,
  kFailure,
  kReports,
  kVerdict,
  kExperts,
  kWeights,
  kHandOffs
};
inline constexpr int kTopics = 10;
inline constexpr size_t kMaxMessageBytes = size_t{256} << 20;

// Messages between the nodes of one server. They arrive whole and, between two nodes and within a topic, in
// order. A node may send to itself. Every function may be called from any thread.
//
// Handlers run one at a time, on a thread of the network's own. They may send, and must not wait or throw.
class Network {
 public:
  using Bytes = std::span<const std::byte>;
  using Handler = std::function<void(int from, Bytes head, Bytes body)>;
  using LossHandler = std::function<void(int node, const std::string& why)>;

  // Delivers what has been sent, for a second at most, and tells the others that this node is leaving.
  virtual ~Network() = default;

  virtual int node() const = 0;
  virtual int nodes() const = 0;
  // False where the nodes are only pretended, within one process.
  virtual bool separate_processes() const = 0;

  // Copies both parts, and never waits for the peer. What is sent to a lost node is dropped. The parts arrive
  // with no particular alignment. Throws Error if together they are over kMaxMessageBytes.
  virtual void send(int node, Topic topic, Bytes head, Bytes body = {}) = 0;

  // Messages that came before there was a handler are kept for it, and so are losses. An empty handler takes
  // the last one away, and returns once that is not running.
  virtual void listen(Topic topic, Handler handler) = 0;
  // Hears once of each node that has left, died, or been silent for the time limit; after its last message.
  virtual void on_loss(LossHandler handler) = 0;
};

// Nodes within this process, one or more.
std::vector<std::unique_ptr<Network>> make_local_networks(int nodes);

// What each message of Topic::kBoxes is held back by, to stand in for a slower link.
struct LinkDelay {
  std::chrono::duration<double> latency{};
  double bytes_per_second = 0;  // of all that a node sends; 0 for no limit
};
std::vector<std::unique_ptr<Network>> make_local_networks(int nodes, const LinkDelay& delay);
// For a delay that changes. Each sender's thread asks for it, message by message.
std::vector<std::unique_ptr<Network>> make_local_networks(int nodes, std::function<LinkDelay()> delay);

struct Rendezvous {
  int nodes = 1;
  int node = 0;
  std::string address;  // of node 0, which listens there
  int port = 0;
  std::chrono::duration<double> meeting_timeout{};  // for all nodes to turn up, in any order
  std::chrono::duration<double> silence_timeout{};  // after which a node counts as frozen
  // Names and values that must be the same on every node. If they are not, every node's error says which
  // differ and how.
  std::vector<std::pair<std::string, std::string>> terms;
  std::function<void(const std::string&)> log;  // hears whom this node is waiting for; may be empty
  std::string secret;                           // that every node must prove, unless it is empty
};

// Returns when all nodes have met. Throws Error.
std::unique_ptr<Network> connect_over_ucx(const Rendezvous& rendezvous);

}  // namespace baleen
