#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "engine/channel.h"
#include "engine/experts/tidings.h"
#include "model/expert_bank.h"

namespace baleen {

// Some bytes of an expert that one rank wants from another in another node.
struct Parcel {
  int holder = 0;
  int asker = 0;
  int layer = 0;
  int slot = 0;  // among the holder's own
  size_t offset = 0;
  size_t bytes = 0;
  std::optional<HeldExpert> contents;  // in the answer: what the holder has in that slot
};

// Where a node's ranks find the chunk that is to be staged, each other's experts, and parcels. A rank asks
// for one parcel at a time, so nothing piles up. Any thread may call it.
class Depot {
 public:
  Depot(const Layout& layout, Network* network, FailureHandler failed);
  Depot(const Depot&) = delete;
  ~Depot() { close(); }

  // Answers are written to `inbox`. Both must last until `close`.
  void open(int rank, const ExpertBank& bank, std::span<std::byte> inbox);
  void close();

  void publish(Chunk chunk);
  std::shared_ptr<const Chunk> latest_chunk() const;
  // Its slots keep their experts from when a chunk is published until all ranks have staged it.
  const ExpertBank& bank_of(int rank) const;

  // To the holder, or with contents to the asker.
  void send(const Parcel& parcel, std::span<const std::byte> bytes = {}) const;
  std::optional<Parcel> take_question(int rank);
  std::optional<Parcel> take_answer(int rank);

 private:
  struct Shelf {
    const ExpertBank* bank = nullptr;
    std::span<std::byte> inbox;
    std::deque<Parcel> questions;
    std::optional<Parcel> answer;
  };

  void hear(const Parcel& parcel, std::span<const std::byte> bytes);

  const Layout layout_;
  const Range ranks_;
  Network* network_;
  mutable std::mutex mutex_;
  std::vector<Shelf> shelves_;
  std::shared_ptr<const Chunk> chunk_;
};

}  // namespace baleen
