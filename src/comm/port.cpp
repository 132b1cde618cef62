// One thread owns a port's connections. The others hand it errands.

#include "comm/port.h"

#include <sys/eventfd.h>

#include <atomic>
#include <map>
#include <thread>

#include "comm/bytes.h"
#include "comm/connection.h"
#include "comm/patience.h"
#include "core/units.h"

namespace baleen {
namespace ports {
namespace {

// Each has a UCX worker, with its memory and descriptors.
constexpr size_t kMaxConnections = 256;

class UcxPort final : public Port {
 public:
  UcxPort(const PortOptions& options, Handlers handlers)
      : harbour_{options, std::move(handlers)}, bell_(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)) {
    require(static_cast<bool>(bell_), "cannot make an event descriptor; raise the limit on open files");
    // So that devices which cannot be opened stop the start-up, and not each call.
    open_worker(harbour_.depot.context());
    thread_ = std::jthread([this] { run(); });
  }

  ~UcxPort() override {
    ask([this] { leaving_ = true; });
  }

  int number() const override { return harbour_.door.is_public() ? harbour_.door.address().port() : 0; }
  Card card() const override { return harbour_.door.card(); }

  Peer call(const std::string& host, int port) override {
    return dial([host, port] { return destination_of(host, port); });
  }
  Peer call(const Card& card) override {
    return dial([card] { return destination_of(card); });
  }

  void hang_up(Peer peer, const std::string& why) override {
    ask([this, peer, why] {
      if (Connection* connection = find(peer)) connection->hang_up(why);
    });
  }

  void tell(Peer peer, Bytes message) override {
    if (message.size() > kMaxMessageBytes) {
      fail("a message of {} is over the limit of {}", format_bytes(message.size()),
           format_bytes(kMaxMessageBytes));
    }
    ask([this, peer, copy = std::vector(message.begin(), message.end())]() mutable {
      if (Connection* connection = find(peer)) connection->tell(std::move(copy));
    });
  }

  void ship(Peer peer, Label label, Bytes bytes, std::function<void()> done) override {
    require(harbour_.depot.holds(bytes), "a load of {} bytes lies outside the port's memory", bytes.size());
    ask([this, peer, load = Load{label, bytes, std::move(done)}]() mutable {
      Connection* connection = find(peer);
      connection != nullptr ? connection->ship(std::move(load)) : load.done();
    });
  }

 private:
  using Errand = std::function<void()>;

  void ask(Errand errand) {
    std::unique_lock lock(mutex_);
    errands_.push_back(std::move(errand));
    if (!std::exchange(asleep_, false)) return;
    lock.unlock();
    eventfd_write(bell_.get(), 1);
  }

  Peer dial(std::function<Destination()> where) {
    const Peer peer{++peers_};
    ask([this, peer, where = std::move(where)] {
      add(peer).dial([&] {
        require(connections_.size() <= kMaxConnections, "this server has {} connections already",
                kMaxConnections);
        return where();
      });
    });
    return peer;
  }

  // Everything below runs on the port's thread.

  Connection& add(Peer peer) { return connections_.try_emplace(peer, harbour_, peer).first->second; }

  Connection* find(Peer peer) {
    const auto entry = connections_.find(peer);
    return entry == connections_.end() ? nullptr : &entry->second;
  }

  void run() {
    wake_punctually();
    for (run_errands(); !leaving_; run_errands()) {
      for (Door::Visitor& visitor : harbour_.door.attend()) admit(std::move(visitor));
      bool moved = false;
      bool loaded = false;
      for (auto& [peer, connection] : connections_) {
        moved |= connection.progress();
        loaded |= connection.has_loads();
      }
      report_losses();
      if (moved) {
        patience_.renew();
      } else if (!loaded || !patience_.spin()) {
        sleep();
      }
    }
    for (auto& [peer, connection] : connections_) {
      connection.hang_up("it is shutting down");
      connection.end();
    }
  }

  void run_errands() {
    std::unique_lock lock(mutex_);
    const std::vector<Errand> errands = std::exchange(errands_, {});
    lock.unlock();
    for (const Errand& errand : errands) errand();
    if (!errands.empty()) patience_.renew();
  }

  void admit(Door::Visitor visitor) {
    if (connections_.size() >= kMaxConnections) {
      const std::string why = fmt::format("it has {} connections already", kMaxConnections);
      visitor.call.post(FrameHead::Kind::kRefusal, ByteWriter().write(why).bytes());
      return;
    }
    const Peer peer{++peers_};
    if (!add(peer).answer(std::move(visitor))) connections_.erase(peer);
  }

  void report_losses() {
    for (auto entry = connections_.begin(); entry != connections_.end();) {
      auto& [peer, connection] = *entry;
      if (const std::optional<std::string>& cause = connection.cause()) {
        for (const Load& load : connection.end()) load.done();
        harbour_.handlers.lost(peer, *cause);
        entry = connections_.erase(entry);
      } else {
        ++entry;
      }
    }
  }

  void sleep() {
    Instant until = Instant::max();
    std::vector<pollfd> entries = {{bell_.get(), POLLIN}};
    harbour_.door.watch(entries, until);
    bool armed = true;
    for (auto& [peer, connection] : connections_) {
      armed &= connection.arm();
      connection.watch(entries, until);
    }
    // The first refusal is usually for a load that has just come.
    if (!std::exchange(refused_, !armed) && !armed) return;
    if (!armed) until = std::min<Instant>(until, now() + patience_.nap());

    std::unique_lock lock(mutex_);
    asleep_ = errands_.empty();
    if (!asleep_) return;
    lock.unlock();
    poll_until(entries, until);
    eventfd_t count = 0;
    if (entries[0].revents != 0) eventfd_read(bell_.get(), &count);
    lock.lock();
    asleep_ = false;
  }

  Harbour harbour_;
  std::atomic<uint64_t> peers_ = 0;

  std::mutex mutex_;  // of this group
  std::vector<Errand> errands_;
  bool asleep_ = false;
  Descriptor bell_;

  std::map<Peer, Connection> connections_;
  bool leaving_ = false;
  bool refused_ = false;  // UCX would not let the thread sleep
  Patience patience_;
  std::jthread thread_;
};

}  // namespace
}  // namespace ports

std::unique_ptr<Port> open_port(const PortOptions& options, Port::Handlers handlers) {
  require(options.silence_timeout > Seconds(0),
          "the time limit on a silent server must be above 0, not {:g} s", options.silence_timeout.count());
  return std::make_unique<ports::UcxPort>(options, std::move(handlers));
}

}  // namespace baleen
