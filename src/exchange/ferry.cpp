#include "exchange/ferry.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <limits>
#include <map>
#include <mutex>
#include <optional>
#include <thread>

#include "comm/bytes.h"
#include "comm/patience.h"
#include "ops/host_signal.h"

namespace baleen {
namespace {

// A large box goes in pieces, so that copying out, carrying and copying in overlap.
constexpr size_t kPieceBytes = 512 * 1024;

// Once it has stopped spinning, the ferry sleeps for this share of the time that it has been idle.
constexpr int kNapShare = 16;
constexpr std::chrono::microseconds kShortestNap{50};
constexpr std::chrono::microseconds kLongestNap{1000};

// The head of every message: a signal, and the place in its box of the records that follow.
struct Waybill {
  BoxName name;
  uint64_t stamp = 0;
  Fault fault;
  int32_t count = 0;
  int32_t record_bytes = 0;
  uint64_t offset = 0;

  bool faulty() const { return fault.kind != Fault::Kind::kNone; }
  size_t bytes() const { return static_cast<size_t>(count) * record_bytes; }
  Signal signal() const { return {stamp, fault, count, record_bytes}; }
};

std::string describe(const BoxName& name) {
  constexpr std::array kKinds = {"dispatch", "relay", "share", "unknown"};
  return fmt::format("rank {}'s {} box (lane {}, set {})", name.writer,
                     kKinds[std::min(static_cast<size_t>(name.kind), kKinds.size() - 1)], name.lane,
                     name.set);
}

void check_fit(const Waybill& bill, const Berth& berth) {
  if (bill.count < 0 || bill.record_bytes < 0 || bill.bytes() > berth.records.size()) {
    fail("{} counts {} records of {} bytes, and its berth holds {} bytes", describe(bill.name), bill.count,
         bill.record_bytes, berth.records.size());
  }
}

class Line;

struct Dock {
  Berth berth;
  Line* line = nullptr;         // if its convoy has a link
  std::optional<Waybill> bill;  // with a line: of the batch to come
  uint64_t stamp = 0;           // outbound: the last that was seen
  size_t filled = 0;            // inbound: how much of a box has come
};

// The convoys that share a link. It runs one batch at a time, because a link can only tell when all have
// finished, and one lane should not wait for the other's.
class Line {
 public:
  struct Docks {
    std::vector<Dock*> out;
    std::vector<Dock*> in;
  };

  explicit Line(std::shared_ptr<DeviceLink> link) : link_(std::move(link)) {}

  void add(Docks convoy) { convoys_.push_back(std::move(convoy)); }
  bool under_way() const { return !landing_.empty(); }

  void note(Dock& dock, const Waybill& bill) {
    if (closed_) return;
    if (bill.faulty()) return close(bill.fault);
    if (dock.bill) fail("{} was signalled again before it had been carried", describe(bill.name));
    dock.bill = bill;
  }

  // Every signal with a stamp below one that has been noted must have been noted too. Returns whether
  // anything happened.
  bool advance() {
    if (closed_) return false;
    if (under_way()) {
      if (!link_->finished()) return false;
      land();
      return true;
    }
    const Docks* next = nullptr;
    uint64_t stamp = kLastStamp;
    for (const Docks& convoy : convoys_) {
      for (const Dock* dock : convoy.out) {
        if (dock->bill && dock->bill->stamp < stamp)
          std::tie(next, stamp) = std::pair(&convoy, dock->bill->stamp);
      }
    }
    const auto known = [](const Dock* dock) { return dock->bill.has_value(); };
    if (!next || !std::ranges::all_of(next->out, known) || !std::ranges::all_of(next->in, known))
      return false;
    start(*next, stamp);
    return true;
  }

 private:
  static constexpr uint64_t kLastStamp = std::numeric_limits<uint64_t>::max();

  void start(const Docks& convoy, uint64_t stamp) {
    for (Dock* dock : convoy.in) landing_.emplace_back(dock->berth.signal, dock->bill->signal());
    const auto take = [&](const std::vector<Dock*>& docks) {
      std::vector<DeviceLink::Transfer> transfers;
      for (Dock* dock : docks) {
        const Waybill bill = *std::exchange(dock->bill, std::nullopt);
        if (bill.stamp != stamp) {
          fail("{} has the stamp {:#x} in a batch of {:#x}", describe(bill.name), bill.stamp, stamp);
        }
        if (bill.bytes() > 0)
          transfers.push_back({dock->berth.node, dock->berth.records.first(bill.bytes())});
      }
      return transfers;
    };
    const std::vector<DeviceLink::Transfer> sends = take(convoy.out);
    const std::vector<DeviceLink::Transfer> receives = take(convoy.in);
    if (sends.empty() && receives.empty()) return land();
    link_->start(sends, receives);
  }

  void land() {
    for (const auto& [signal, news] : landing_) publish(*signal, news);
    landing_.clear();
  }

  // A node with a fault starts no more batches, so none of the others' can be counted on to finish. Whatever
  // turn a rank waits for, it finds the fault.
  void close(const Fault& fault) {
    closed_ = true;
    landing_.clear();
    for (const Docks& convoy : convoys_) {
      for (const Dock* dock : convoy.in) publish(*dock->berth.signal, {kLastStamp, fault});
    }
  }

  std::shared_ptr<DeviceLink> link_;
  std::vector<Docks> convoys_;
  std::vector<std::pair<Signal*, Signal>> landing_;  // when the batch has finished
  bool closed_ = false;
};

// What other threads tell the ferry's. A watch may outlive the ferry.
struct Bell {
  std::mutex mutex;
  std::condition_variable changed;
  bool rung = false;
  bool stopping = false;
  int watches = 0;
  std::vector<std::pair<Dock*, Waybill>> bills;  // that have come for lines

  template <class Change>
  void ring(const Change& change) {
    {
      const std::lock_guard lock(mutex);
      change();
      rung = true;
    }
    changed.notify_one();
  }
};

// Outbound boxes and all links belong to the ferry's own thread. Inbound boxes without a link are filled by
// the network's.
class PollingFerry final : public Ferry {
 public:
  PollingFerry(Network& network, const std::vector<Convoy>& convoys,
               std::function<void(const std::string&)> failed, Inspector inspector)
      : network_(network), failed_(std::move(failed)), inspector_(std::move(inspector)) {
    for (const Convoy& convoy : convoys) add(convoy);
    thread_ = std::thread([this] { guarded([this] { run(); }); });
    network_.listen(Topic::kBoxes, [this](int from, Network::Bytes head, Network::Bytes body) {
      guarded([&] { receive(from, head, body); });
    });
  }

  ~PollingFerry() override {
    network_.listen(Topic::kBoxes, {});
    bell_->ring([&] { bell_->stopping = true; });
    thread_.join();
  }

  std::shared_ptr<void> keep_watch() override {
    bell_->ring([&] { ++bell_->watches; });
    return {bell_.get(), [bell = bell_](void*) { bell->ring([&] { --bell->watches; }); }};
  }

  Traffic traffic() const override { return {sent_bytes_[0], sent_bytes_[1], sent_bytes_[2]}; }

 private:
  void add(const Convoy& convoy) {
    Line* line = convoy.link ? &lines_.try_emplace(convoy.link.get(), convoy.link).first->second : nullptr;
    Line::Docks docks;
    for (const Berth& berth : convoy.out) docks.out.push_back(&out_.emplace_back(Dock{berth, line}));
    for (const Berth& berth : convoy.in) {
      const auto [entry, is_new] = in_.try_emplace({berth.node, berth.name}, Dock{berth, line});
      require(is_new, "{} has two berths for node {}", describe(berth.name), berth.node);
      docks.in.push_back(&entry->second);
    }
    if (line) line->add(std::move(docks));
  }

  template <class Action>
  void guarded(const Action& action) {
    try {
      action();
    } catch (const std::exception& error) {
      if (!has_failed_.exchange(true)) {
        failed_(fmt::format("node {} cannot carry rows between nodes: {}", network_.node(), error.what()));
      }
    }
  }

  void run() {
    wake_punctually();
    Patience patience;
    std::vector<std::pair<Dock*, Waybill>> bills;
    bool watching = false;
    bool nap = false;
    for (;;) {
      std::unique_lock lock(bell_->mutex);
      const auto rung = [&] { return bell_->rung; };
      if (!watching) {
        bell_->changed.wait(lock, rung);
      } else if (nap) {
        bell_->changed.wait_for(
            lock,
            std::clamp<Patience::Clock::duration>(patience.idle_for() / kNapShare, kShortestNap, kLongestNap),
            rung);
      }
      bool busy = std::exchange(bell_->rung, false);
      const bool stopping = bell_->stopping;
      watching = bell_->watches > 0;
      bills.swap(bell_->bills);
      lock.unlock();

      for (const auto& [dock, bill] : bills) dock->line->note(*dock, bill);
      bills.clear();
      // One look can see a rank's later signal and miss its earlier one. A look that finds nothing cannot.
      while (look()) busy = true;
      for (auto& [link, line] : lines_) {
        while (line.advance()) busy = true;
        watching |= line.under_way();
      }
      if (stopping) return;

      if (busy || box_came_.exchange(false, std::memory_order_relaxed)) patience.renew();
      nap = watching && !patience.spin();
    }
  }

  bool look() {
    bool found = false;
    for (Dock& dock : out_) {
      const uint64_t stamp = read_stamp(*dock.berth.signal);
      if (stamp == dock.stamp) continue;
      dock.stamp = stamp;
      found = true;
      send(dock);
    }
    return found;
  }

  void send(Dock& dock) {
    const Berth& berth = dock.berth;
    Waybill bill{berth.name, dock.stamp, read_fault(*berth.signal)};
    if (!bill.faulty()) {
      bill.count = berth.signal->count;
      bill.record_bytes = berth.signal->record_bytes;
      check_fit(bill, berth);
    }
    if (dock.line) dock.line->note(dock, bill);

    const Network::Bytes records = berth.records.first(dock.line ? 0 : bill.bytes());
    const size_t pieces = std::max<size_t>(1, ceil_div(records.size(), kPieceBytes));
    sent_bytes_[static_cast<size_t>(berth.name.kind)] += pieces * sizeof(Waybill) + bill.bytes();
    for (size_t piece = 0; piece < pieces; ++piece, bill.offset += kPieceBytes) {
      network_.send(berth.node, Topic::kBoxes, bytes_of(bill),
                    records.subspan(bill.offset, std::min(kPieceBytes, records.size() - bill.offset)));
    }
  }

  void receive(int from, Network::Bytes head, Network::Bytes body) {
    require(head.size() == sizeof(Waybill), "node {} sent a box with a head of {} bytes", from, head.size());
    const auto bill = ByteReader(head).read<Waybill>();
    const auto entry = in_.find({from, bill.name});
    if (entry == in_.end()) fail("node {} sent {}, which has no berth here", from, describe(bill.name));
    Dock& dock = entry->second;
    check_fit(bill, dock.berth);
    const size_t bytes = dock.line ? 0 : bill.bytes();
    if (bill.offset != dock.filled || bill.offset + body.size() > bytes) {
      fail("node {} sent {} bytes at {} of {}, of which {} out of {} had come", from, body.size(),
           bill.offset, describe(bill.name), dock.filled, bytes);
    }
    if (dock.line) return bell_->ring([&] { bell_->bills.emplace_back(&dock, bill); });

    if (!body.empty()) std::memcpy(dock.berth.records.data() + bill.offset, body.data(), body.size());
    dock.filled += body.size();
    if (dock.filled < bytes) return;
    dock.filled = 0;
    Signal news = bill.signal();
    if (inspector_ && !bill.faulty()) inspector_(bill.name, news, dock.berth.records);
    publish(*dock.berth.signal, news);
    box_came_.store(true, std::memory_order_relaxed);
  }

  Network& network_;
  std::function<void(const std::string&)> failed_;
  Inspector inspector_;

  std::deque<Dock> out_;
  std::map<std::pair<int, BoxName>, Dock> in_;  // by the node that sends
  std::map<DeviceLink*, Line> lines_;

  std::shared_ptr<Bell> bell_ = std::make_shared<Bell>();
  std::atomic<bool> box_came_ = false;  // so an answer is likely soon
  std::atomic<bool> has_failed_ = false;
  std::array<std::atomic<int64_t>, 3> sent_bytes_{};  // by BoxName::Kind
  std::thread thread_;
};

}  // namespace

std::unique_ptr<Ferry> start_ferry(Network& network, std::vector<Convoy> convoys,
                                   std::function<void(const std::string&)> failed,
                                   Ferry::Inspector inspector) {
  return std::make_unique<PollingFerry>(network, convoys, std::move(failed), std::move(inspector));
}

}  // namespace baleen
