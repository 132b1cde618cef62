#include "engine/gathering.h"

#include "runtime/interrupted.h"

namespace baleen {

Gathering::Gathering(const Layout& layout, Among among, Network* network, Topic topic, FailureHandler failed)
    : layout_(layout),
      stride_(among == Among::kLeaders ? layout.group_size : 1),
      parties_(among == Among::kLeaders ? layout.groups : layout.ranks()),
      channel_(network, topic, std::bind_front(&Gathering::hear, this), std::move(failed)) {}

Range Gathering::parties_in(int node) const {
  const Range ranks = layout_.node_ranks(node);
  const auto before = [&](int rank) { return std::min(ceil_div(rank, stride_), parties_); };
  return {before(ranks.first), before(ranks.end()) - before(ranks.first)};
}

std::shared_ptr<const Gathering::Round> Gathering::take_part(Range parties, std::span<const std::byte> part) {
  const Range own = parties_in(channel_.node());
  std::unique_lock lock(mutex_);
  if (interrupted_) throw Interrupted();
  const uint64_t number = open_;
  const std::shared_ptr<Round> round = find_round(number);
  round->parts[parties.first].assign(part.begin(), part.end());

  joined_ += parties.count;
  if (joined_ == own.count) {
    joined_ = 0;
    ++open_;
    for (int node = 0; node < channel_.nodes(); ++node) {
      if (node == channel_.node() || parties_in(node).count == 0) continue;
      ByteWriter message;
      message.write(number);
      for (int party = own.first; party < own.end(); ++party) message.write(round->parts[party]);
      channel_.send(node, message);
    }
    count(number, own.count);
  }
  completed_.wait(lock, [&] { return round->missing == 0 || interrupted_; });
  if (round->missing > 0) throw Interrupted();
  return round;
}

void Gathering::hear(int from, ByteReader& message) {
  const auto number = message.read<uint64_t>();
  const Range parties = parties_in(from);
  const std::lock_guard lock(mutex_);
  const std::shared_ptr<Round> round = find_round(number);
  for (int party = parties.first; party < parties.end(); ++party) message.read_into(round->parts[party]);
  count(number, parties.count);
}

std::shared_ptr<Gathering::Round> Gathering::find_round(uint64_t number) {
  std::shared_ptr<Round>& round = unfinished_[number];
  if (!round) round = std::make_shared<Round>(Round{std::vector<Part>(parties_), parties_});
  return round;
}

void Gathering::count(uint64_t number, int parties) {
  if ((unfinished_[number]->missing -= parties) > 0) return;
  unfinished_.erase(number);
  completed_.notify_all();
}

void Gathering::interrupt() {
  const std::lock_guard lock(mutex_);
  interrupted_ = true;
  completed_.notify_all();
}

}  // namespace baleen
