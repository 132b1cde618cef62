#include "engine/watch.h"

#include <algorithm>

#include "exchange/exchange.h"
#include "runtime/interrupted.h"

namespace baleen {
namespace {

// For an interrupted rank to come to the end of its layer, and again for a node's answer to travel.
constexpr auto kRollCallTime = std::chrono::seconds(2);
constexpr double kStartUpGraceSeconds = 60;
// Keeps a deadline within the clock's range.
constexpr double kLongestSeconds = 1e9;

std::chrono::steady_clock::time_point after(double seconds) {
  using Clock = std::chrono::steady_clock;
  return Clock::now() + std::chrono::duration_cast<Clock::duration>(
                            std::chrono::duration<double>(std::min(seconds, kLongestSeconds)));
}

bool is_unmet_wait(const Fault& fault) {
  return fault.kind == Fault::Kind::kSilent || fault.kind == Fault::Kind::kStopped;
}

std::vector<int> list_of(Range ranks) {
  std::vector<int> list;
  for (int rank = ranks.first; rank < ranks.end(); ++rank) list.push_back(rank);
  return list;
}

}  // namespace

Watch::Watch(const StepPlan& plan, Network* network)
    : layout_(plan.layout()),
      limit_seconds_(plan.watchdog_seconds),
      network_(network),
      ranks_(layout_.node_ranks(node_of(network))),
      turns_(ranks_.count),
      nodes_(layout_.nodes),
      allowance_(fmt::format("for {} s (--watchdog-timeout)", limit_seconds_.value_or(0))),
      channel_(network, Topic::kFailure, std::bind_front(&Watch::hear, this),
               std::bind_front(&Watch::fail, this)) {
  if (network != nullptr) network->on_loss(std::bind_front(&Watch::lose, this));
}

Watch::~Watch() {
  if (network_ != nullptr) network_->on_loss({});
}

void Watch::start(Hooks hooks) {
  hooks_ = std::move(hooks);
  thread_ = std::thread(&Watch::run, this);
}

void Watch::join() {
  if (thread_.joinable()) thread_.join();
}

void Watch::begin_turn(int rank, uint64_t step) {
  if (!limit_seconds_) return;
  const Clock::time_point deadline = after(*limit_seconds_ + (step == 0 ? kStartUpGraceSeconds : 0));
  const std::lock_guard lock(mutex_);
  turns_[rank - ranks_.first] = {deadline, step};
  if (deadline < next_look_) changed_.notify_all();
}

void Watch::rest(int rank) {
  const std::lock_guard lock(mutex_);
  turns_[rank - ranks_.first].deadline = kNever;
}

void Watch::leave(int rank) {
  const std::lock_guard lock(mutex_);
  turns_[rank - ranks_.first] = {.left = true};
  changed_.notify_all();
}

void Watch::report(int rank, const std::exception& error) {
  if (dynamic_cast<const Interrupted*>(&error) != nullptr) return;
  const auto* exchange = dynamic_cast<const ExchangeError*>(&error);
  const std::lock_guard lock(mutex_);
  if (exchange == nullptr) {
    // During a roll call it may be only how a back end ends a wait, and must not hide a silent rank.
    std::optional<std::string>& place = symptom_ && !cause_ ? late_error_ : cause_;
    if (!place) place = layout_.ranks() == 1 ? error.what() : fmt::format("rank {}: {}", rank, error.what());
  } else if (Fault fault = exchange->fault(); is_unmet_wait(fault)) {
    // This is told only if no cause turns up, and then it was a deadline that stopped the wait.
    fault.kind = Fault::Kind::kSilent;
    if (!unmet_wait_) unmet_wait_ = ExchangeError(fault).what();
    if (!symptom_) symptom_ = unmet_wait_;
  } else if (!cause_) {
    cause_ = error.what();
  }
  changed_.notify_all();
}

void Watch::fail(const std::string& cause) {
  const std::lock_guard lock(mutex_);
  if (!cause_ && !ended_) cause_ = cause;
  changed_.notify_all();
}

void Watch::abandon() {
  Lock lock(mutex_);
  if (ranks_present().empty()) return;
  lock.unlock();
  fail(fmt::format("lost {}: node {} was shut down", name(list_of(ranks_)), channel_.node()));
}

void Watch::lose(int node, const std::string& why) {
  Lock lock(mutex_);
  if (nodes_[node].done) return;
  lock.unlock();
  fail(fmt::format("lost {}: {}", name(list_of(layout_.node_ranks(node))), why));
}

void Watch::hear(int from, ByteReader& message) {
  const auto notice = message.read<Notice>();
  const auto text = message.read<std::string>();
  auto ranks = message.read<std::vector<int>>();
  const auto allowance = message.read<std::string>();
  if (notice == Notice::kCause) return fail(text);

  const std::lock_guard lock(mutex_);
  if (notice == Notice::kDone) nodes_[from].done = true;
  if (notice == Notice::kRollCall && !symptom_) {
    symptom_ = text;
    allowance_ = allowance;
  }
  if (notice == Notice::kRoll) {
    nodes_[from].silent = std::move(ranks);
    if (!late_error_ && !text.empty()) late_error_ = text;
  }
  changed_.notify_all();
}

void Watch::tell_others(Notice notice, const std::string& text, const std::vector<int>& ranks) const {
  channel_.send_to_others(ByteWriter().write(notice, text, ranks, allowance_));
}

void Watch::run() {
  Lock lock(mutex_);
  if (await_alarm(lock)) {
    if (!cause_) call_roll(lock);
    // Every node passes the cause on, so that none is seen to leave before the reason has been heard.
    const std::string cause = *cause_;
    tell_others(Notice::kCause, cause);
    lock.unlock();
    hooks_.interrupt();
    hooks_.failed(cause);
    lock.lock();
  }
  ended_ = true;
  changed_.notify_all();
}

// Returns false if all nodes have finished instead.
bool Watch::await_alarm(Lock& lock) {
  Peer& self = nodes_[channel_.node()];
  while (!cause_ && !symptom_) {
    if (!self.done && ranks_present().empty()) {
      self.done = true;
      tell_others(Notice::kDone);
    }
    if (std::ranges::all_of(nodes_, &Peer::done)) return false;

    const auto first = std::ranges::min_element(turns_, {}, &Turn::deadline);
    next_look_ = std::min(first->deadline, end_deadline_);
    if (next_look_ == kNever) {
      changed_.wait(lock);
    } else if (Clock::now() < next_look_) {
      changed_.wait_until(lock, next_look_);
    } else {
      miss_deadline(ranks_.first + static_cast<int>(first - turns_.begin()), first->step);
    }
  }
  return true;
}

void Watch::miss_deadline(int rank, uint64_t step) {
  if (next_look_ == end_deadline_) {
    allowance_ = fmt::format("in the {} s allowed for stopping", end_seconds_);
    // The waits that are now cut short were not too long for the watchdog, so they must not be told.
    symptom_ = late_error_ = "the last step has not finished " + allowance_;
  } else {
    symptom_ = fmt::format("{} has not finished{} in {} s (--watchdog-timeout)",
                           step == 0 ? "start-up" : fmt::format("step {}", step),
                           layout_.ranks() == 1 ? "" : fmt::format(" on rank {}", rank),
                           *limit_seconds_ + (step == 0 ? kStartUpGraceSeconds : 0));
  }
  if (layout_.ranks() == 1) cause_ = symptom_;
}

void Watch::call_roll(Lock& lock) {
  const Clock::time_point start = Clock::now();
  tell_others(Notice::kRollCall, *symptom_);
  lock.unlock();
  hooks_.interrupt();
  lock.lock();

  changed_.wait_until(lock, start + kRollCallTime, [&] { return cause_ || ranks_present().empty(); });
  if (cause_) return;
  nodes_[channel_.node()].silent = ranks_present();
  tell_others(Notice::kRoll, late_error_.value_or(""), ranks_present());
  changed_.wait_until(lock, start + 2 * kRollCallTime, [&] {
    return cause_ || std::ranges::all_of(nodes_, [](const Peer& node) { return node.silent || node.done; });
  });
  if (!cause_) cause_ = verdict();
}

std::string Watch::verdict() const {
  std::vector<int> silent;
  for (int node = 0; node < layout_.nodes; ++node) {
    if (nodes_[node].done) continue;
    std::ranges::copy(nodes_[node].silent.value_or(list_of(layout_.node_ranks(node))),
                      std::back_inserter(silent));
  }
  if (silent.empty()) return late_error_.value_or(unmet_wait_.value_or(*symptom_));
  return fmt::format("{} {} not responded {}", name(silent), silent.size() == 1 ? "has" : "have", allowance_);
}

// With their side, where there are two and the ranks are all on one.
std::string Watch::name(const std::vector<int>& ranks) const {
  const bool attends = layout_.attends(ranks.front());
  if (!layout_.has_sides() || attends != layout_.attends(ranks.back())) return describe_ranks(ranks);
  return fmt::format("{} {}", name_of(attends ? Side::kAttention : Side::kFfn), describe_ranks(ranks));
}

std::vector<int> Watch::ranks_present() const {
  std::vector<int> ranks = list_of(ranks_);
  std::erase_if(ranks, [&](int rank) { return turns_[rank - ranks_.first].left; });
  return ranks;
}

bool Watch::wait(std::chrono::duration<double> limit) {
  Lock lock(mutex_);
  if (!changed_.wait_until(lock, after(limit.count()), [&] { return ended_; })) return false;
  if (cause_) throw Error(*cause_);
  return true;
}

void Watch::expect_end(std::chrono::duration<double> limit) {
  if (!limit_seconds_) return;
  const std::lock_guard lock(mutex_);
  end_seconds_ = limit.count();
  end_deadline_ = after(end_seconds_);
  changed_.notify_all();
}

bool Watch::await_ranks() {
  Lock lock(mutex_);
  return changed_.wait_for(lock, kRollCallTime, [&] { return ranks_present().empty(); });
}

}  // namespace baleen
