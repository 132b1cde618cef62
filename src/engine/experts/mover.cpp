#include "engine/experts/mover.h"

#include <algorithm>

#include "core/units.h"
#include "ops/upkeep.h"

namespace baleen {
namespace {

using namespace std::chrono_literals;

constexpr size_t kLargestParcel = 64 * kMiB;
constexpr size_t kSmallestPiece = 16 * 1024;
constexpr double kShareOfAStep = 0.25;
constexpr auto kIdleAllowance = 2ms;

// Bytes a second, with their digest. They are well below what hardware does, as they only size the pieces.
constexpr double near_rate(bool on_host) { return on_host ? 2e9 : 100e9; }
constexpr double far_rate(bool on_host) { return on_host ? 1e9 : 4e9; }

size_t piece_for(double bytes, size_t left) {
  return std::min(left, std::max(static_cast<size_t>(bytes) / kSmallestPiece, size_t{1}) * kSmallestPiece);
}

size_t largest_expert(const Sizing& sizing, const Share& share) {
  size_t most = 0;
  for (const Holding& held : share.holdings()) {
    const auto* all = std::get_if<MlpShape>(&held.shape);
    if (all == nullptr || held.weight->kind != WeightKind::kRoutedExperts) continue;
    MlpShape one = *all;
    one.count = 1;
    most = std::max(most, sizing.packed_bytes(one));
  }
  return most;
}

// Calls visit(address, offset, bytes) for each contiguous run of these bytes of an expert.
template <class Visit>
void for_each_run(const PackedMlps& weights, int slot, size_t offset, size_t bytes, const Visit& visit) {
  size_t start = 0;
  for (const std::span<std::byte> part : weights.parts_of(slot)) {
    const size_t first = std::max(start, offset);
    const size_t end = std::min(start + part.size(), offset + bytes);
    if (first < end) visit(part.data() + (first - start), first, end - first);
    start += part.size();
  }
}

size_t bytes_of_one(const PackedMlps& weights) {
  size_t bytes = 0;
  for (const std::span<std::byte> part : weights.parts_of(0)) bytes += part.size();
  return bytes;
}

void add_digest(Stream& stream, const std::byte* run, size_t offset, size_t bytes, uint64_t* sum) {
  stream.digest({reinterpret_cast<const uint32_t*>(run), bytes / sizeof(uint32_t),
                 static_cast<uint32_t>(offset / sizeof(uint32_t)), sum});
}

}  // namespace

Mover::Memory::Memory(Arena& device, Arena& host, const Sizing& sizing, const Share& share,
                      const StepPlan& plan)
    : slots(share.holds_experts() ? plan.experts.slots_per_block() : 0),
      expert_bytes(largest_expert(sizing, share)),
      staging(device.take<std::byte>(expert_bytes * slots)),
      digests(device.take<uint64_t>(slots)),
      host_digests(host.take<uint64_t>(slots)),
      tables(host.take<int32_t>(share.table_words())),
      inbox(host.bytes(plan.layout().nodes > 1 ? std::min(expert_bytes, kLargestParcel) : 0)),
      outbox(host.bytes(plan.layout().nodes > 1 ? std::min(expert_bytes, kLargestParcel) : 0)) {}

Mover::Mover(const StepPlan& plan, const Memory& memory, const DeviceTraits& device, Stream& stream,
             ExpertBank& bank, Depot& depot, int rank, std::function<void(Tidings)> tell)
    : plan_(plan.experts),
      layout_(plan.layout()),
      memory_(memory),
      on_host_(device.host_memory),
      stream_(stream),
      bank_(bank),
      depot_(depot),
      rank_(rank),
      tell_(std::move(tell)) {
  if (memory_.slots > 0) digest_own_experts();
  // Pages that the host has never touched would slow the first steps of a move.
  stream_.fill(memory_.staging, std::byte{0}, memory_.expert_bytes * memory_.slots);
  stream_.synchronize();
  depot.open(rank, bank, memory.inbox);
}

void Mover::digest_own_experts() {
  const int slots = plan_.slots_per_block();
  for (int layer = plan_.layers.first; layer < plan_.layers.end(); ++layer) {
    const PackedMlps& weights = bank_.weights(layer);
    require(bytes_of_one(weights) <= memory_.expert_bytes, "an expert of layer {} outgrows its staging",
            layer);
    stream_.fill(memory_.digests, std::byte{0}, slots * sizeof(uint64_t));
    for (int slot = 0; slot < slots; ++slot) {
      for_each_run(weights, slot, 0, memory_.expert_bytes,
                   [&](const std::byte* run, size_t offset, size_t bytes) {
                     add_digest(stream_, run, offset, bytes, memory_.digests + slot);
                   });
    }
    stream_.download(memory_.host_digests, memory_.digests, slots * sizeof(uint64_t));
    stream_.synchronize();
    for (int slot = 0; slot < slots; ++slot) bank_.held(layer)[slot].digest = memory_.host_digests[slot];
  }
}

void Mover::tend(bool stepping) {
  const Seconds time = allowance(stepping);
  if (layout_.nodes > 1) answer_parcels();
  if (state_ == State::kResting) {
    if (std::shared_ptr<const Chunk> latest = depot_.latest_chunk(); latest != chunk_)
      begin(std::move(latest));
  }
  if (state_ == State::kFetching) {
    fetch_far(time);
    fetch_near(time);
    if (near_.empty() && far_.empty()) {
      stream_.download(memory_.host_digests, memory_.digests, fetches_.size() * sizeof(uint64_t));
      state_ended_ = stream_.record();
      state_ = State::kChecking;
    }
    if (!stepping) stream_.synchronize();
  }
  if (state_ == State::kChecking && passed(state_ended_)) {
    check_arrivals();
    Tidings staged{.kind = Tidings::Kind::kStaged, .number = chunk_->number};
    for (const Fetch& fetch : fetches_)
      staged.moved_bytes += fetch.holder == rank_ ? 0 : static_cast<int64_t>(fetch.bytes);
    state_ = State::kStaged;
    tell_(std::move(staged));
  }
  if (state_ == State::kSwitching && passed(state_ended_)) {
    state_ = State::kResting;
    tell_({.kind = Tidings::Kind::kSwitched, .number = chunk_->number});
  }
  last_tended_ = Clock::now();
}

// The shortest of the latest steps counts, so that a prompt among them does not hold up the decoding.
Mover::Seconds Mover::allowance(bool stepping) {
  if (std::exchange(stepping_, stepping) && stepping) {
    std::shift_right(latest_steps_.begin(), latest_steps_.end(), 1);
    latest_steps_.front() = Clock::now() - last_tended_;
  }
  return stepping ? kShareOfAStep * std::ranges::min(latest_steps_) : kIdleAllowance;
}

bool Mover::passed(std::unique_ptr<Event>& event) const {
  if (event && !stepping_) event->wait();
  if (event && event->reached()) event.reset();
  return !event;
}

void Mover::begin(std::shared_ptr<const Chunk> chunk) {
  chunk_ = std::move(chunk);
  fetches_.clear();
  const int slots = memory_.slots;
  const int first_slot = layout_.block_of(rank_) * slots;
  for (int row = 0; row < chunk_->after.layers; ++row) {
    for (int slot = 0; slot < slots; ++slot) {
      if (chunk_->after[row][first_slot + slot] == chunk_->before[row][first_slot + slot]) continue;
      const Fetch& fetch = fetches_.emplace_back(plan_fetch(row, slot));
      (layout_.node_of(fetch.holder) == layout_.node_of(rank_) ? near_ : far_).push_back(fetches_.size() - 1);
    }
  }
  require(std::ssize(fetches_) <= slots, "{} experts do not fit staging memory for {}", fetches_.size(),
          slots);
  stream_.fill(memory_.digests, std::byte{0}, slots * sizeof(uint64_t));
  state_ = State::kFetching;
}

// From the nearest holder. Ranks that have the same choice spread over it.
Mover::Fetch Mover::plan_fetch(int row, int slot) const {
  const int slots = plan_.slots_per_block();
  const int layer = chunk_->layers[row];
  const ExpertId expert = chunk_->after[row][layout_.block_of(rank_) * slots + slot];
  const auto holder_of = [&](int from) { return layout_.holder(from / slots, layout_.slice_of(rank_)); };
  const auto cost = [&](int from) {
    const int holder = holder_of(from);
    return std::tuple(layout_.node_of(holder) != layout_.node_of(rank_), holder != rank_,
                      mix64(static_cast<uint64_t>(rank_) << 32 | from));
  };
  std::vector<int> sources;
  for (int from = 0; from < chunk_->before.width; ++from) {
    if (chunk_->before[row][from] == expert) sources.push_back(from);
  }
  require(!sources.empty(), "no rank holds expert {} of layer {}", static_cast<int>(expert), layer);
  const int best = std::ranges::min(sources, {}, cost);
  return {layer, slot, expert, holder_of(best), best % slots, bytes_of_one(bank_.weights(layer))};
}

void Mover::take_in(size_t index, size_t bytes) {
  Fetch& fetch = fetches_[index];
  add_digest(stream_, place(index) + fetch.done, fetch.done, bytes, memory_.digests + index);
  fetch.done += bytes;
}

// A piece costs what it took, where the stream runs it at once, or else what it is likely to take.
void Mover::fetch_near(Seconds allowance) {
  constexpr int kPieces = 4;
  const double rate = near_rate(on_host_);
  for (Seconds spent{}; !near_.empty() && spent <= allowance;) {
    const Clock::time_point start = Clock::now();
    const size_t index = near_.front();
    Fetch& fetch = fetches_[index];
    const ExpertBank& source = depot_.bank_of(fetch.holder);
    const size_t bytes = piece_for(allowance.count() * rate / kPieces, fetch.bytes - fetch.done);
    for_each_run(source.weights(fetch.layer), fetch.holder_slot, fetch.done, bytes,
                 [&](const std::byte* run, size_t offset, size_t size) {
                   stream_.copy(place(index) + offset, run, size);
                 });
    fetch.promised = source.held(fetch.layer)[fetch.holder_slot];
    take_in(index, bytes);
    if (fetch.done == fetch.bytes) near_.pop_front();
    spent += std::max<Seconds>(Clock::now() - start, Seconds(static_cast<double>(bytes) / rate));
  }
}

void Mover::fetch_far(Seconds allowance) {
  if (const std::optional<Parcel> parcel = asked_ ? depot_.take_answer(rank_) : std::nullopt) {
    const size_t index = far_.front();
    Fetch& fetch = fetches_[index];
    require(parcel->offset == fetch.done && parcel->bytes <= fetch.bytes - fetch.done,
            "rank {} got other bytes from rank {} than it asked for", rank_, fetch.holder);
    stream_.upload(place(index) + fetch.done, memory_.inbox.data(), parcel->bytes);
    inbox_read_ = stream_.record();
    fetch.promised = parcel->contents.value_or(HeldExpert{});
    take_in(index, parcel->bytes);
    if (fetch.done == fetch.bytes) far_.pop_front();
    asked_ = false;
  }
  if (far_.empty() || asked_ || !passed(inbox_read_)) return;
  const Fetch& fetch = fetches_[far_.front()];
  const size_t left = std::min(fetch.bytes - fetch.done, memory_.inbox.size());
  depot_.send({fetch.holder, rank_, fetch.layer, fetch.holder_slot, fetch.done,
               piece_for(allowance.count() * far_rate(on_host_), left)});
  asked_ = true;
}

void Mover::answer_parcels() {
  const auto send_if_ready = [&] {
    if (!answer_ || !passed(outbox_written_)) return;
    depot_.send(*answer_, memory_.outbox.first(answer_->bytes));
    answer_.reset();
  };
  send_if_ready();
  if (answer_) return;
  answer_ = depot_.take_question(rank_);
  if (!answer_) return;
  Parcel& parcel = *answer_;
  require(plan_.layers.holds(parcel.layer) && Range{0, plan_.slots_per_block()}.holds(parcel.slot) &&
              parcel.bytes <= memory_.outbox.size(),
          "rank {} was asked by rank {} for weights that it cannot have", rank_, parcel.asker);
  parcel.contents = bank_.held(parcel.layer)[parcel.slot];
  for_each_run(bank_.weights(parcel.layer), parcel.slot, parcel.offset, parcel.bytes,
               [&](const std::byte* run, size_t offset, size_t bytes) {
                 stream_.download(&memory_.outbox[offset - parcel.offset], run, bytes);
               });
  outbox_written_ = stream_.record();
  send_if_ready();
}

void Mover::check_arrivals() const {
  for (size_t index = 0; index < fetches_.size(); ++index) {
    const Fetch& fetch = fetches_[index];
    require(fetch.promised.expert == fetch.expert,
            "rank {} got expert {} from rank {} in place of {}, in layer {}", rank_,
            static_cast<int>(fetch.promised.expert), fetch.holder, static_cast<int>(fetch.expert),
            fetch.layer);
    require(fetch.promised.digest == memory_.host_digests[index],
            "rank {} got damaged weights from rank {} for expert {} in layer {}", rank_, fetch.holder,
            static_cast<int>(fetch.expert), fetch.layer);
  }
}

void Mover::switch_over() {
  require(state_ == State::kStaged, "rank {} was told to switch to experts that it has not staged", rank_);
  const Clock::time_point start = Clock::now();
  for (size_t index = 0; index < fetches_.size(); ++index) {
    const Fetch& fetch = fetches_[index];
    for_each_run(bank_.weights(fetch.layer), fetch.slot, 0, fetch.bytes,
                 [&](std::byte* run, size_t offset, size_t bytes) {
                   stream_.copy(run, place(index) + offset, bytes);
                 });
    bank_.held(fetch.layer)[fetch.slot] = fetch.promised;
  }
  const size_t words = plan_.tables().words;
  for (int row = 0; row < chunk_->after.layers; ++row) {
    int32_t* tables = memory_.tables + row * words;
    bank_.write_tables(chunk_->layers[row], chunk_->after[row], tables);
    stream_.upload(bank_.tables(chunk_->layers[row]), tables, words * sizeof(int32_t));
  }
  state_ended_ = stream_.record();
  state_ = State::kSwitching;
  last_tended_ += Clock::now() - start;
}

}  // namespace baleen
