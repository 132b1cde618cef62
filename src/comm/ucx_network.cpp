// Nodes as processes. One thread owns the UCX worker: it posts what the others have queued, runs the handlers
// and keeps the heartbeat. Each message is one active message. UCX delivers small ones whole and only
// announces large ones, which are then fetched, so messages are numbered and handed over in that order.

#include <sys/eventfd.h>

#include <algorithm>
#include <future>
#include <map>
#include <optional>

#include "comm/bytes.h"
#include "comm/mailroom.h"
#include "comm/meeting.h"
#include "comm/patience.h"
#include "comm/ucx.h"
#include "core/units.h"

namespace baleen {
namespace {

// A peer's messages are fetched this far ahead of the one that is due.
constexpr size_t kFetchAheadBytes = 8 * kMiB;
// A peer is dropped if it adds to this much that is out of turn or has no handler.
constexpr size_t kMostHeldBytes = 2 * kMaxMessageBytes;

constexpr Seconds kLeavingLimit{1};
// News that a peer has ended can overtake its last messages, which travel another way.
constexpr Seconds kLastWords{0.05};
constexpr int kBeatsPerTimeout = 8;
constexpr Seconds kLongestBeat{1};

struct Envelope {
  // The first two are numbered.
  enum class Kind : uint8_t { kMessage, kGoodbye, kGoodbyeHeard, kHeartbeat };

  uint64_t key = 0;
  uint64_t number = 0;
  uint32_t head_bytes = 0;
  uint16_t from = 0;
  Kind kind = Kind::kMessage;
  Topic topic{};

  bool numbered() const { return kind <= Kind::kGoodbye; }
};

// A message that UCX may be reading or writing, and that must therefore stay where it is.
struct Transfer {
  Envelope envelope;
  size_t bytes = 0;
  std::unique_ptr<Parcel> parcel;
  void* announcement = nullptr;  // of a message that has yet to be fetched
  void* request = nullptr;       // until UCX has finished
};

struct Peer {
  int node = 0;
  ucp_ep_h endpoint = nullptr;
  Descriptor lifeline;

  std::deque<Transfer> departures;
  uint64_t sent = 0;
  std::map<uint64_t, Transfer> arrivals;  // by number
  uint64_t delivered = 0;

  bool greeted = false;
  Instant last_heard;
  std::optional<std::pair<Instant, std::string>> doom;  // when and why it will be reported lost
  bool gone = false;                                    // reported lost, or has heard this node's goodbye

  void condemn(const std::string& why, Seconds after = kLastWords) {
    if (!doom) doom = {now() + after, why};
  }
  void condemn(ucs_status_t status) {
    condemn(fmt::format("its connection broke: {}", ucs_status_string(status)));
  }

  void start(Transfer& transfer, ucs_status_ptr_t outcome) {
    if (UCS_PTR_IS_ERR(outcome)) {
      fail_transfer(transfer, UCS_PTR_STATUS(outcome));
    } else {
      transfer.request = outcome;
    }
  }

  bool finished(Transfer& transfer) {
    if (transfer.request == nullptr) return true;
    const ucs_status_t status = ucp_request_check_status(transfer.request);
    if (status == UCS_INPROGRESS) return false;
    ucp_request_free(std::exchange(transfer.request, nullptr));
    if (status != UCS_OK) fail_transfer(transfer, status);
    return true;
  }

  void fail_transfer(Transfer& transfer, ucs_status_t status) {
    transfer.parcel.reset();
    condemn(status);
  }
};

class UcxNetwork final : public Network {
 public:
  explicit UcxNetwork(const Rendezvous& rendezvous)
      : node_(rendezvous.node),
        nodes_(rendezvous.nodes),
        meeting_timeout_(rendezvous.meeting_timeout),
        silence_timeout_(rendezvous.silence_timeout),
        bell_(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)) {
    require(silence_timeout_ > Seconds(0), "several nodes need a --watchdog-timeout above 0");
    require(static_cast<bool>(bell_), "cannot make an event descriptor; raise the limit on open files");
    Meeting meeting = meet(rendezvous, [&](const Address& address) { return open(address); });
    key_ = meeting.key;
    for (int node = 0; node < nodes_; ++node) {
      if (node != node_) connect(node, meeting.cards[node], std::move(meeting.lifelines[node]));
    }
    greetings_.emplace();
    std::future<void> greeted = greetings_->get_future();
    thread_ = std::jthread([this] { run(); });
    try {
      greeted.get();
    } catch (...) {
      ring([&] { leaving_ = true; });
      throw;
    }
  }

  ~UcxNetwork() override {
    for (int topic = 0; topic < kTopics; ++topic) mailroom_.listen(static_cast<Topic>(topic), {});
    mailroom_.on_loss({});
    ring([&] { leaving_ = true; });
  }

  int node() const override { return node_; }
  int nodes() const override { return nodes_; }
  bool separate_processes() const override { return true; }

  void send(int node, Topic topic, Bytes head, Bytes body) override {
    check_message(node, nodes_, head, body);
    Transfer transfer{.envelope = {.head_bytes = static_cast<uint32_t>(head.size()), .topic = topic},
                      .bytes = head.size() + body.size(),
                      .parcel = parcels_.take(head.size() + body.size())};
    std::ranges::copy(body, std::ranges::copy(head, transfer.parcel->data()).out);
    ring([&] { queue_.emplace_back(node, std::move(transfer)); });
  }

  void listen(Topic topic, Handler handler) override {
    mailroom_.listen(topic, std::move(handler));
    ring([] {});
  }

  void on_loss(LossHandler handler) override {
    mailroom_.on_loss(std::move(handler));
    ring([] {});
  }

 private:
  Card open(const Address& address) {
    context_ = open_ucx(address);
    worker_ = open_worker(context_.get());
    worker_events_ = events_of(worker_.get());
    on_message<&UcxNetwork::receive>(worker_.get(), this);
    return address_of(worker_.get());
  }

  void connect(int node, const Card& card, Descriptor lifeline) {
    Peer& peer = peers_[node];
    peer.node = node;
    peer.lifeline = std::move(lifeline);
    peer.last_heard = now();
    const auto condemn = [](void* lost, ucp_ep_h, ucs_status_t status) {
      static_cast<Peer*>(lost)->condemn(status);
    };
    peer.endpoint = open_endpoint(worker_.get(), card, {condemn, &peer}, fmt::format("node {}", node));
  }

  template <class Change>
  void ring(const Change& change) {
    std::unique_lock lock(mutex_);
    change();
    rung_ = true;
    if (!std::exchange(asleep_, false)) return;
    lock.unlock();
    eventfd_write(bell_.get(), 1);
  }

  // Everything below runs on the network's thread.

  void run() {
    wake_punctually();
    const auto present = [](const auto& entry) { return !entry.second.gone; };
    while (!leave_by_ || (now() < *leave_by_ && std::ranges::any_of(peers_, present))) {
      take_queue();
      const bool moved = ucp_worker_progress(worker_.get()) > 0;
      for (auto& [node, peer] : peers_) tend(peer);
      if (now() >= next_beat_) beat();
      if (moved) continue;
      // Only with nothing left to read, or a node that was itself held up would blame the others.
      for (auto& [node, peer] : peers_) judge(peer);
      if (greetings_ && std::ranges::all_of(peers_, [](const auto& entry) { return entry.second.greeted; })) {
        std::exchange(greetings_, std::nullopt)->set_value();
      }
      if (!patience_.spin()) sleep();
    }
    for (auto& [node, peer] : peers_) disconnect(peer);
    while (ucp_worker_progress(worker_.get()) > 0 && now() < *leave_by_ + kLastWords) {
    }
  }

  void take_queue() {
    std::unique_lock lock(mutex_);
    if (!std::exchange(rung_, false)) return;
    taken_.swap(queue_);
    const bool leaving = leaving_;
    lock.unlock();

    patience_.renew();
    mailroom_.catch_up();
    for (auto& [node, transfer] : taken_) {
      if (node != node_) {
        post(peers_.at(node), std::move(transfer));
      } else {
        hand_over(node_, transfer.envelope, {transfer.parcel->data(), transfer.bytes});
        parcels_.give_back(std::move(transfer.parcel));
      }
    }
    taken_.clear();
    if (!leaving || leave_by_) return;
    leave_by_ = now() + kLeavingLimit;
    for (auto& [node, peer] : peers_) post(peer, {{.kind = Envelope::Kind::kGoodbye}});
  }

  void beat() {
    next_beat_ = now() + std::min(silence_timeout_ / kBeatsPerTimeout, kLongestBeat);
    for (auto& [node, peer] : peers_) post(peer, {{.kind = Envelope::Kind::kHeartbeat}});
  }

  void post(Peer& peer, Transfer message) {
    if (peer.gone || peer.doom) return;
    Transfer& transfer = peer.departures.emplace_back(std::move(message));
    Envelope& envelope = transfer.envelope;
    envelope.key = key_;
    envelope.from = static_cast<uint16_t>(node_);
    if (envelope.numbered()) envelope.number = peer.sent++;
    if (const std::optional<ucp_request_param_t> params = parameters(peer, transfer)) {
      peer.start(transfer, ucp_am_send_nbx(peer.endpoint, kMessageId, &envelope, sizeof(envelope),
                                           transfer.parcel ? transfer.parcel->data() : nullptr,
                                           transfer.bytes, &*params));
    }
  }

  std::optional<ucp_request_param_t> parameters(Peer& peer, Transfer& transfer) {
    try {
      return transfer.parcel ? transfer.parcel->parameters(context_.get()) : ucp_request_param_t{};
    } catch (const Error& error) {
      transfer.parcel.reset();
      peer.condemn(error.what());
      return {};
    }
  }

  ucs_status_t receive(Bytes head, void* data, size_t bytes, bool only_announced) {
    if (head.size() != sizeof(Envelope)) return UCS_OK;
    const auto envelope = ByteReader(head).read<Envelope>();
    const auto entry = peers_.find(envelope.from);
    if (envelope.key != key_ || entry == peers_.end() || entry->second.gone) return UCS_OK;
    Peer& peer = entry->second;
    peer.greeted = true;
    peer.last_heard = now();
    if (envelope.kind == Envelope::Kind::kGoodbyeHeard && leave_by_) peer.gone = true;
    if (!envelope.numbered()) return UCS_OK;

    patience_.renew();
    if (static_cast<int>(envelope.topic) >= kTopics || bytes > kMaxMessageBytes ||
        envelope.head_bytes > bytes || envelope.number < peer.delivered ||
        peer.arrivals.contains(envelope.number)) {
      peer.condemn("it sent a malformed message", Seconds(0));
      return UCS_OK;
    }
    if (held_bytes_ + mailroom_.kept_bytes() > kMostHeldBytes) {
      peer.condemn(fmt::format("it kept sending while over {} lay unread", format_bytes(kMostHeldBytes)),
                   Seconds(0));
      return UCS_OK;
    }
    const Bytes whole(static_cast<const std::byte*>(data), only_announced ? 0 : bytes);
    if (!only_announced && envelope.number == peer.delivered && envelope.kind == Envelope::Kind::kMessage) {
      ++peer.delivered;
      hand_over(peer.node, envelope, whole);
      return UCS_OK;
    }
    Transfer& transfer = peer.arrivals[envelope.number] = {envelope, bytes};
    held_bytes_ += sizeof(Transfer);
    if (only_announced) {
      transfer.announcement = data;
      return UCS_INPROGRESS;
    }
    std::ranges::copy(whole, make_room(transfer));
    return UCS_OK;
  }

  std::byte* make_room(Transfer& transfer) {
    held_bytes_ += transfer.bytes;
    transfer.parcel = parcels_.take(transfer.bytes);
    return transfer.parcel->data();
  }

  void hand_over(int from, const Envelope& envelope, Bytes whole) {
    mailroom_.deliver(from, envelope.topic, whole.first(envelope.head_bytes),
                      whole.subspan(envelope.head_bytes));
  }

  void tend(Peer& peer) {
    while (!peer.gone && !peer.departures.empty() && peer.finished(peer.departures.front())) {
      if (auto& parcel = peer.departures.front().parcel) parcels_.give_back(std::move(parcel));
      peer.departures.pop_front();
    }
    do {
      fetch_ahead(peer);
    } while (deliver_next(peer));
  }

  void fetch_ahead(Peer& peer) {
    size_t ahead = 0;
    for (auto& [number, transfer] : peer.arrivals) {
      ahead += std::max(transfer.bytes, kFetchAheadBytes / 64);
      if (peer.gone || (number != peer.delivered && ahead > kFetchAheadBytes)) return;
      if (transfer.announcement == nullptr) continue;
      std::byte* room = make_room(transfer);
      const std::optional<ucp_request_param_t> params = parameters(peer, transfer);
      void* announcement = std::exchange(transfer.announcement, nullptr);
      if (!params) return ucp_am_data_release(worker_.get(), announcement);
      peer.start(transfer, ucp_am_recv_data_nbx(worker_.get(), announcement, room, transfer.bytes, &*params));
    }
  }

  bool deliver_next(Peer& peer) {
    const auto next = peer.arrivals.find(peer.delivered);
    if (peer.gone || next == peer.arrivals.end()) return false;
    Transfer& transfer = next->second;
    if (!peer.finished(transfer) || !transfer.parcel) return false;
    ++peer.delivered;
    peer.last_heard = now();
    if (transfer.envelope.kind == Envelope::Kind::kGoodbye) {
      post(peer, {{.kind = Envelope::Kind::kGoodbyeHeard}});
      lose(peer, "it has left");
    } else {
      hand_over(peer.node, transfer.envelope, {transfer.parcel->data(), transfer.bytes});
      patience_.renew();
    }
    held_bytes_ -= sizeof(Transfer) + transfer.bytes;
    parcels_.give_back(std::move(transfer.parcel));
    peer.arrivals.erase(next);
    return true;
  }

  void judge(Peer& peer) {
    const Seconds limit = peer.greeted ? silence_timeout_ : meeting_timeout_;
    if (!peer.gone && now() - peer.last_heard > limit) {
      peer.condemn(fmt::format("it has been silent for {:g} s", limit.count()), Seconds(0));
    }
    if (!peer.doom || now() < peer.doom->first) return;
    disconnect(peer);
    if (!peer.gone) lose(peer, peer.doom->second);
    peer.doom.reset();
  }

  void lose(Peer& peer, const std::string& why) {
    peer.gone = true;
    if (!peer.greeted && greetings_) {
      const Error error(
          fmt::format("node {} came to the meeting, but cannot be reached over UCX: {}; check "
                      "UCX_NET_DEVICES and UCX_TLS",
                      peer.node, why));
      std::exchange(greetings_, std::nullopt)->set_exception(std::make_exception_ptr(error));
    }
    mailroom_.report_loss(peer.node, why);
  }

  // The parcels of unfinished transfers stay until the worker has gone.
  void disconnect(Peer& peer) {
    if (peer.endpoint == nullptr) return;
    const auto abandon = [&](Transfer& transfer) {
      if (transfer.announcement)
        ucp_am_data_release(worker_.get(), std::exchange(transfer.announcement, nullptr));
      if (transfer.request) ucp_request_free(std::exchange(transfer.request, nullptr));
    };
    for (Transfer& transfer : peer.departures) abandon(transfer);
    for (auto& [number, transfer] : peer.arrivals) abandon(transfer);
    if (void* closing = break_off(std::exchange(peer.endpoint, nullptr))) ucp_request_free(closing);
    peer.lifeline = Descriptor();
  }

  void sleep() {
    Instant until = leave_by_ ? std::min(*leave_by_, next_beat_) : next_beat_;
    const bool armed = ucp_worker_arm(worker_.get()) == UCS_OK;
    // The first refusal is usually for a message that has just come.
    const bool was_refused = std::exchange(refused_, !armed);
    if (!armed && !was_refused) return;
    if (!armed) until = std::min<Instant>(until, now() + patience_.nap());
    std::vector<pollfd> entries = {{bell_.get(), POLLIN}, {worker_events_, POLLIN}};
    bool expecting = false;
    for (const auto& [node, peer] : peers_) {
      entries.push_back({peer.doom ? -1 : peer.lifeline.get(), POLLIN});
      if (peer.doom) until = std::min(until, peer.doom->first);
      expecting |= !peer.gone;
    }
    if (leave_by_ && !expecting) return;

    std::unique_lock lock(mutex_);
    if (rung_) return;
    asleep_ = true;
    lock.unlock();
    poll_until(entries, until);
    lock.lock();
    asleep_ = false;
    lock.unlock();

    eventfd_t count = 0;
    if (entries[0].revents != 0) eventfd_read(bell_.get(), &count);
    auto lifeline = entries.begin() + 2;
    for (auto& [node, peer] : peers_) {
      if ((lifeline++)->revents != 0) peer.condemn("its process has ended, or has given up on this one");
    }
  }

  int node_;
  int nodes_;
  Seconds meeting_timeout_;
  Seconds silence_timeout_;
  uint64_t key_ = 0;
  Mailroom mailroom_;

  // Parcels must outlive the worker, and the context must outlive them.
  UcxContext context_{nullptr, ucp_cleanup};
  ParcelPool parcels_;
  std::map<int, Peer> peers_;
  std::vector<std::pair<int, Transfer>> taken_;

  std::mutex mutex_;  // of this group
  std::vector<std::pair<int, Transfer>> queue_;
  bool rung_ = false;
  bool asleep_ = false;
  bool leaving_ = false;
  Descriptor bell_;

  UcxWorker worker_{nullptr, ucp_worker_destroy};
  int worker_events_ = -1;
  size_t held_bytes_ = 0;  // in arrivals
  bool refused_ = false;   // UCX would not let the thread sleep
  Patience patience_;
  Instant next_beat_;
  std::optional<Instant> leave_by_;
  std::optional<std::promise<void>> greetings_;  // until every peer has been heard
  std::jthread thread_;
};

}  // namespace

std::unique_ptr<Network> connect_over_ucx(const Rendezvous& rendezvous) {
  return std::make_unique<UcxNetwork>(rendezvous);
}

}  // namespace baleen
