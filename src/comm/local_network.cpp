// Nodes within one process. Each has a timetable of what is on its way to it, and a thread that keeps to it.

#include <algorithm>
#include <map>
#include <optional>

#include "comm/mailroom.h"
#include "comm/patience.h"
#include "core/error.h"

namespace baleen {
namespace {

using Clock = std::chrono::steady_clock;

// A sleep can end this late, so the last stretch before a delayed message is spun.
constexpr std::chrono::microseconds kSleepError{1000};

struct Event {
  int from = 0;
  std::optional<Letter> letter;  // none if the sender has left
};

struct Timetable {
  std::mutex mutex;
  std::condition_variable changed;
  std::multimap<Clock::time_point, Event> events;  // equal times keep their order
  bool new_handler = false;
  bool closed = false;
  // The bodies of boxes that have arrived. Fresh memory would cost more in page faults than the copy does.
  std::vector<std::vector<std::byte>> spare_bodies;

  std::vector<std::byte> take_spare_body() {
    const std::lock_guard lock(mutex);
    if (spare_bodies.empty()) return {};
    std::vector<std::byte> body = std::move(spare_bodies.back());
    spare_bodies.pop_back();
    return body;
  }

  void add(Clock::time_point due, Event event) {
    {
      const std::lock_guard lock(mutex);
      if (closed) return;
      events.emplace(due, std::move(event));
    }
    changed.notify_one();
  }

  void raise(bool Timetable::* flag) {
    {
      const std::lock_guard lock(mutex);
      this->*flag = true;
    }
    changed.notify_one();
  }
};

class LocalNetwork final : public Network {
 public:
  LocalNetwork(int node, std::shared_ptr<std::vector<Timetable>> timetables, std::function<LinkDelay()> delay)
      : node_(node),
        timetables_(std::move(timetables)),
        own_((*timetables_)[node]),
        delay_(std::move(delay)),
        thread_([this] { run(); }) {}

  ~LocalNetwork() override {
    own_.raise(&Timetable::closed);
    thread_.join();
    for (Timetable& other : *timetables_) other.add(std::max(Clock::now(), last_arrival_), {node_});
  }

  int node() const override { return node_; }
  int nodes() const override { return static_cast<int>(timetables_->size()); }
  bool separate_processes() const override { return false; }

  void send(int node, Topic topic, Bytes head, Bytes body) override {
    check_message(node, nodes(), head, body);
    const bool delayed = delay_ && topic == Topic::kBoxes;
    const Clock::time_point due = delayed ? book_link(head.size() + body.size()) : Clock::now();
    Timetable& timetable = (*timetables_)[node];
    Letter letter(node_, topic, head, {});
    if (topic == Topic::kBoxes) letter.body = timetable.take_spare_body();
    letter.body.assign(body.begin(), body.end());
    timetable.add(due, {node_, std::move(letter)});
  }

  void listen(Topic topic, Handler handler) override {
    mailroom_.listen(topic, std::move(handler));
    own_.raise(&Timetable::new_handler);
  }

  void on_loss(LossHandler handler) override {
    mailroom_.on_loss(std::move(handler));
    own_.raise(&Timetable::new_handler);
  }

 private:
  // Messages leave one after another, and fly side by side. None overtakes when the latency drops.
  Clock::time_point book_link(size_t bytes) {
    const LinkDelay delay = delay_();
    const std::chrono::duration<double> leaving(
        delay.bytes_per_second > 0 ? static_cast<double>(bytes) / delay.bytes_per_second : 0);
    const std::lock_guard lock(link_mutex_);
    link_free_ = std::max(link_free_, Clock::now()) + std::chrono::ceil<Clock::duration>(leaving);
    last_arrival_ = std::max(last_arrival_, link_free_ + std::chrono::ceil<Clock::duration>(delay.latency));
    return last_arrival_;
  }

  void run() {
    wake_punctually();
    Patience patience;
    std::unique_lock lock(own_.mutex);
    const auto unlocked = [&](const auto& action) {
      lock.unlock();
      action();
      lock.lock();
    };
    bool spinning = false;
    while (!own_.closed) {
      if (std::exchange(own_.new_handler, false)) {
        unlocked([&] { mailroom_.catch_up(); });
      } else if (own_.events.empty() && spinning) {
        unlocked([&] { spinning = patience.spin(); });
      } else if (own_.events.empty()) {
        own_.changed.wait(lock);
      } else if (const Clock::time_point due = own_.events.begin()->first; Clock::now() < due - kSleepError) {
        own_.changed.wait_until(lock, due - kSleepError);
      } else if (Clock::now() < due) {
        unlocked([] { std::this_thread::yield(); });
      } else {
        auto entry = own_.events.extract(own_.events.begin());
        unlocked([&] { deliver(entry.mapped()); });
        std::optional<Letter>& letter = entry.mapped().letter;
        if (letter && letter->topic == Topic::kBoxes) own_.spare_bodies.push_back(std::move(letter->body));
        patience.renew();
        spinning = true;
      }
    }
  }

  void deliver(const Event& event) {
    if (event.letter) {
      mailroom_.deliver(event.from, event.letter->topic, event.letter->head, event.letter->body);
    } else {
      mailroom_.report_loss(event.from, "it has left");
    }
  }

  int node_;
  std::shared_ptr<std::vector<Timetable>> timetables_;
  Timetable& own_;
  Mailroom mailroom_;

  std::function<LinkDelay()> delay_;
  std::mutex link_mutex_;
  Clock::time_point link_free_;
  Clock::time_point last_arrival_;

  std::thread thread_;
};

}  // namespace

std::vector<std::unique_ptr<Network>> make_local_networks(int nodes, std::function<LinkDelay()> delay) {
  require(nodes >= 1, "a network needs a node, not {}", nodes);
  const auto timetables = std::make_shared<std::vector<Timetable>>(nodes);
  std::vector<std::unique_ptr<Network>> networks;
  for (int node = 0; node < nodes; ++node) {
    networks.push_back(std::make_unique<LocalNetwork>(node, timetables, delay));
  }
  return networks;
}

std::vector<std::unique_ptr<Network>> make_local_networks(int nodes, const LinkDelay& delay) {
  return make_local_networks(nodes, [delay] { return delay; });
}

std::vector<std::unique_ptr<Network>> make_local_networks(int nodes) {
  return make_local_networks(nodes, std::function<LinkDelay()>());
}

}  // namespace baleen
