#include "engine/experts/depot.h"

#include <algorithm>

namespace baleen {

Depot::Depot(const Layout& layout, Network* network, FailureHandler failed)
    : layout_(layout),
      ranks_(layout.node_ranks(node_of(network))),
      network_(network),
      shelves_(ranks_.count) {
  if (network == nullptr) return;
  network->listen(Topic::kWeights,
                  [this, report = std::move(failed)](int from, Network::Bytes head, Network::Bytes body) {
                    try {
                      hear(ByteReader(head).read<Parcel>(), body);
                    } catch (const std::exception& error) {
                      report(fmt::format("node {} cannot use weights from node {}: {}", network_->node(),
                                         from, error.what()));
                    }
                  });
}

void Depot::open(int rank, const ExpertBank& bank, std::span<std::byte> inbox) {
  const std::lock_guard lock(mutex_);
  shelves_[rank - ranks_.first] = {&bank, inbox};
}

void Depot::close() {
  if (network_ != nullptr) network_->listen(Topic::kWeights, {});
}

void Depot::publish(Chunk chunk) {
  const std::lock_guard lock(mutex_);
  chunk_ = std::make_shared<Chunk>(std::move(chunk));
}

std::shared_ptr<const Chunk> Depot::latest_chunk() const {
  const std::lock_guard lock(mutex_);
  return chunk_;
}

const ExpertBank& Depot::bank_of(int rank) const {
  const std::lock_guard lock(mutex_);
  return *shelves_[rank - ranks_.first].bank;
}

void Depot::send(const Parcel& parcel, std::span<const std::byte> bytes) const {
  network_->send(layout_.node_of(parcel.contents ? parcel.asker : parcel.holder), Topic::kWeights,
                 bytes_of(parcel), bytes);
}

void Depot::hear(const Parcel& parcel, std::span<const std::byte> bytes) {
  const int rank = parcel.contents ? parcel.asker : parcel.holder;
  require(ranks_.holds(rank), "rank {} is in another node", rank);
  std::unique_lock lock(mutex_);
  Shelf& shelf = shelves_[rank - ranks_.first];
  if (!parcel.contents) return shelf.questions.push_back(parcel);
  require(!shelf.answer && bytes.size() == parcel.bytes && bytes.size() <= shelf.inbox.size(),
          "rank {} has not asked for {} bytes", rank, bytes.size());
  // Every rank takes the lock in every round.
  lock.unlock();
  std::ranges::copy(bytes, shelf.inbox.begin());
  lock.lock();
  shelf.answer = parcel;
}

std::optional<Parcel> Depot::take_question(int rank) {
  const std::lock_guard lock(mutex_);
  std::deque<Parcel>& questions = shelves_[rank - ranks_.first].questions;
  if (questions.empty()) return std::nullopt;
  const Parcel first = questions.front();
  questions.pop_front();
  return first;
}

std::optional<Parcel> Depot::take_answer(int rank) {
  const std::lock_guard lock(mutex_);
  return std::exchange(shelves_[rank - ranks_.first].answer, std::nullopt);
}

}  // namespace baleen
