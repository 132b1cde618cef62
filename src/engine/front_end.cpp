#include "engine/front_end.h"

#include <algorithm>

namespace baleen {
namespace {

std::string stopped_by(const std::optional<std::string>& failure) {
  return "the engine has stopped" + (failure ? ": " + *failure : "");
}

void add(HandOffStats& total, const HandOffStats& group) {
  const auto& [leased, awaited, given, expired, taken, failed, taken_bytes] = group;
  total.leased += leased;
  total.awaited += awaited;
  total.given += given;
  total.expired += expired;
  total.taken += taken;
  total.failed += failed;
  total.taken_bytes += taken_bytes;
}

void add(GroupStats& total, const GroupStats& group) {
  const auto& [waiting, running, used_pages, used_window_pages, queried_tokens, hit_tokens, preemptions,
               steps, hand_offs, drafts] = group;
  total.waiting += waiting;
  total.running += running;
  total.used_pages += used_pages;
  total.used_window_pages += used_window_pages;
  total.prefix_queried_tokens += queried_tokens;
  total.prefix_hit_tokens += hit_tokens;
  total.preemptions += preemptions;
  total.steps += steps;
  add(total.hand_offs, hand_offs);
  total.drafts.steps += drafts.steps;
  total.drafts.tokens += drafts.tokens;
  total.drafts.accepted += drafts.accepted;
}

}  // namespace

FrontEnd::FrontEnd(const StepPlan& plan, Switchboard& switchboard, Network* network, FailureHandler failed)
    : max_waiting_(plan.max_waiting),
      switchboard_(switchboard),
      groups_(plan.layout().groups),
      channel_(network, Topic::kReports, std::bind_front(&FrontEnd::hear, this), std::move(failed)) {}

std::vector<RequestId> FrontEnd::submit(std::vector<Submission> submissions) {
  if (channel_.node() != 0)
    throw Unavailable(fmt::format("node {} takes no requests; send them to node 0", channel_.node()));
  const std::lock_guard lock(mutex_);
  if (closed_) throw Unavailable(stopped_by(failure_));
  if (const int waiting = add_up().waiting; waiting + std::ssize(submissions) > max_waiting_) {
    throw QueueFull(
        fmt::format("{} requests are waiting, and {} more would pass the limit of {}; try again later",
                    waiting, submissions.size(), max_waiting_));
  }

  std::vector<RequestId> ids;
  std::map<int, Mail> mail;
  for (auto& [request, listener] : submissions) {
    const auto group = std::ranges::min_element(groups_, {}, &Group::unfinished);
    const auto index = static_cast<int>(group - groups_.begin());
    const RequestId id = ids.emplace_back(RequestId{next_id_++});
    ++group->unfinished;
    ++group->sent;
    callers_[id] = {std::make_shared<const Listener>(std::move(listener)), index};
    mail[index].arrivals.push_back({id, std::move(request)});
  }
  for (auto& [group, arrivals] : mail) switchboard_.send_mail(group, std::move(arrivals));
  return ids;
}

void FrontEnd::cancel(RequestId id) {
  const std::lock_guard lock(mutex_);
  if (const auto found = callers_.find(id); found != callers_.end())
    switchboard_.send_mail(found->second.group, {.cancellations = {id}});
}

void FrontEnd::allow(RequestId id, TokenMask mask) {
  Mail mail;
  mail.masks.push_back({id, std::move(mask)});
  const std::lock_guard lock(mutex_);
  if (const auto found = callers_.find(id); found != callers_.end())
    switchboard_.send_mail(found->second.group, std::move(mail));
}

void FrontEnd::flush_prefix_cache() {
  const std::lock_guard lock(mutex_);
  for (int group = 0; group < std::ssize(groups_); ++group) switchboard_.send_mail(group, {.flush = true});
}

ServiceStats FrontEnd::stats() const {
  const std::lock_guard lock(mutex_);
  return add_up();
}

ServiceStats FrontEnd::add_up() const {
  ServiceStats stats{.step_kinds = step_kinds_, .failure = failure_, .stop_asked = stop_asked_};
  for (const Group& group : groups_) {
    GroupStats& own = stats.groups.emplace_back(group.stats);
    own.waiting += static_cast<int>(group.sent - group.arrived);
    if (closed_)
      own.waiting = own.running = own.used_pages = own.used_window_pages = own.hand_offs.leased =
          own.hand_offs.awaited = 0;
    add(stats, own);
  }
  return stats;
}

void FrontEnd::ask_to_stop() {
  if (channel_.node() != 0) return channel_.send(0, ByteWriter().write(Kind::kAskToStop));
  const std::lock_guard lock(mutex_);
  stop_asked_ = true;
}

void FrontEnd::change_controls(const std::function<void(StepControls&)>& change) {
  const std::lock_guard lock(mutex_);
  change(controls_);
  for (int group = 0; group < std::ssize(groups_); ++group)
    switchboard_.send_mail(group, {.controls = controls_});
}

void FrontEnd::restrict_steps(StepFreedom freedom) {
  change_controls([&](StepControls& controls) { controls.freedom = freedom; });
}

void FrontEnd::observe_routing(std::function<void(const RoutingReport&)> observer) {
  const std::lock_guard lock(observers_mutex_);
  routing_observer_ = std::move(observer);
  change_controls([&](StepControls& controls) { controls.report_routing = routing_observer_ != nullptr; });
}

void FrontEnd::observe_layers(std::function<void(std::span<const RowDigest>)> observer) {
  const std::lock_guard lock(observers_mutex_);
  layer_observer_ = std::move(observer);
  change_controls([&](StepControls& controls) { controls.trace_layers = layer_observer_ != nullptr; });
}

void FrontEnd::report_routing(const RoutingReport& report) {
  const std::lock_guard lock(observers_mutex_);
  if (routing_observer_) routing_observer_(report);
}

void FrontEnd::report_layers(std::span<const RowDigest> digests) {
  const std::lock_guard lock(observers_mutex_);
  if (layer_observer_) layer_observer_(digests);
}

void FrontEnd::report(Report report) {
  if (channel_.node() != 0) {
    ByteWriter message;
    encode(message.write(Kind::kReport), std::move(report));
    return channel_.send(0, message);
  }
  // The statistics go first, so that whoever hears that a request has ended finds its pages free.
  const std::lock_guard lock(listeners_mutex_);
  const std::vector<std::shared_ptr<const Listener>> listeners = take_in(report);
  for (size_t i = 0; i < listeners.size(); ++i) (*listeners[i])(std::move(report.updates[i].second));
}

// Returns each update's listener.
std::vector<std::shared_ptr<const Listener>> FrontEnd::take_in(const Report& report) {
  const std::lock_guard lock(mutex_);
  if (closed_) return {};
  Group& group = groups_.at(report.group);
  group.stats = report.stats;
  group.arrived = report.arrivals;
  // Every leader counts every step, and their reports may overtake each other.
  for (const auto& [kind, count] : report.step_kinds) step_kinds_[kind] = std::max(step_kinds_[kind], count);

  std::vector<std::shared_ptr<const Listener>> listeners;
  for (const auto& [id, update] : report.updates) {
    listeners.push_back(callers_.at(id).listener);
    if (!update.finish) continue;
    callers_.erase(id);
    --group.unfinished;
  }
  return listeners;
}

void FrontEnd::hear(int /*from*/, ByteReader& message) {
  if (message.read<Kind>() == Kind::kAskToStop) return ask_to_stop();
  Report news;
  decode(message, news);
  report(std::move(news));
}

void FrontEnd::close(const std::optional<std::string>& failure) {
  std::unordered_map<RequestId, Caller> callers;
  {
    // Before waiting for a listener, which may be what is stuck.
    const std::lock_guard lock(mutex_);
    if (std::exchange(closed_, true)) return;
    failure_ = failure;
    callers.swap(callers_);
  }
  const std::lock_guard lock(listeners_mutex_);
  for (const auto& [id, caller] : callers) {
    (*caller.listener)({.finish = failure ? Finish::kError : Finish::kCancelled,
                        .error = failure ? stopped_by(failure) : "",
                        .group = caller.group,
                        .time = Update::Clock::now()});
  }
}

}  // namespace baleen
