#pragma once

#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "core/layout.h"
#include "engine/channel.h"

namespace baleen {

// Rounds in which threads on several nodes each give some values, and all get everyone's. In a round a node
// sends one message to each of the others. A round has no deadline of its own: the Watch interrupts it.
class Gathering {
 public:
  enum class Among : uint8_t { kRanks, kLeaders };

  Gathering(const Layout& layout, Among among, Network* network, Topic topic, FailureHandler failed);

  // Returns the parties' values one after another, in order of rank. Throws Interrupted.
  template <Plain T>
  std::vector<T> gather(int rank, std::span<const T> values) {
    return values_of<T>(*take_part({rank / stride_, 1}, std::as_bytes(values)));
  }
  // The same for one thread that stands in for all of its node's parties: each node's values come once.
  template <Plain T>
  std::vector<T> gather_nodes(std::span<const T> values) {
    return values_of<T>(*take_part(parties_in(channel_.node()), std::as_bytes(values)));
  }
  void barrier(int rank) { take_part({rank / stride_, 1}, {}); }

  void interrupt();

 private:
  using Part = std::vector<std::byte>;
  struct Round {
    std::vector<Part> parts;
    int missing = 0;
  };

  template <class T>
  static std::vector<T> values_of(const Round& round) {
    std::vector<T> values;
    for (const Part& part : round.parts) {
      for (ByteReader reader(part); !reader.at_end();) values.push_back(reader.read<T>());
    }
    return values;
  }

  Range parties_in(int node) const;
  std::shared_ptr<const Round> take_part(Range parties, std::span<const std::byte> part);
  void hear(int from, ByteReader& message);
  std::shared_ptr<Round> find_round(uint64_t number);
  void count(uint64_t number, int parties);

  const Layout layout_;
  const int stride_;  // the parties are the ranks 0, `stride_`, 2 * `stride_` and so on
  const int parties_;

  std::mutex mutex_;
  std::condition_variable completed_;
  std::map<uint64_t, std::shared_ptr<Round>> unfinished_;  // another node may be one round ahead
  uint64_t open_ = 0;                                      // the round that this node's parties join
  int joined_ = 0;
  bool interrupted_ = false;

  Channel channel_;
};

}  // namespace baleen
