#include "router/fleet.h"

#include <algorithm>
#include <tuple>

#include "core/error.h"

namespace baleen::router {
namespace {

using Server = std::shared_ptr<Upstream>;

// A server may have this many more requests than the idlest, or a quarter more, and still be chosen for what
// it has in its cache.
constexpr int kSlack = 2;

bool gives_same_bits(const Upstream& server, const History& history) {
  if (!history.numerics) return true;
  const std::string& own = server.identity().numerics;
  const Duty duty = server.member().duty;
  return (duty == Duty::kDecode || own == history.numerics->prompt) &&
         (duty == Duty::kPrefill || own == history.numerics->answer);
}

std::string why_not(const Upstream& server) {
  if (server.is_draining()) return "it is draining";
  return server.is_up() ? "its numerics are not those with which the stream began" : server.fault();
}

}  // namespace

Fleet::Fleet(const Setting& setting) : setting_(setting) {
  for (const Member& member : setting.options.members) join(member);
}

void Fleet::join(const Member& member) {
  const auto is_its = [&](const Member& other) { return Member{other.duty, other.url} == member; };
  std::erase_if(excluded_, is_its);
  bool known = false;
  for (const Server& server : servers_) {
    if (!is_its(server->member())) continue;
    known = true;
    server->take_back();
  }
  if (!known) add(member);
  if (is_name(member.url) && std::ranges::count(named_, member) == 0) named_.push_back(member);
}

void Fleet::add(const Member& member) {
  if (const auto known = std::ranges::find(servers_, member, &Upstream::member); known != servers_.end()) {
    (*known)->take_back();
    return;
  }
  if (servers_.size() == kMostServers)
    reject("url", "the router has {} servers, which is its limit", kMostServers);
  servers_.push_back(std::make_shared<Upstream>(setting_, member));
}

void Fleet::drain(std::span<const http::Url> urls, std::chrono::milliseconds time) {
  const auto is_meant = [&](const http::Url& url) { return std::ranges::count(urls, url) > 0; };
  bool found = std::erase_if(named_, [&](const Member& named) { return is_meant(named.url); }) > 0;
  for (const Server& server : servers_) {
    const Member& member = server->member();
    const bool by_address = is_meant({member.address, member.url.port, member.url.tls});
    if (by_address && !server->is_draining()) excluded_.push_back(member);
    if (!by_address && !is_meant(member.url)) continue;
    server->drain(time);
    found = true;
  }
  if (!found) reject("url", "the router has no server at {}", urls.front().text());
  sweep();
}

void Fleet::sweep() {
  std::erase_if(servers_, [&](const Server& server) {
    if (!server->is_draining() || server->counts.in_progress > 0) return false;
    setting_.log.info("Drained {}", server->name());
    return true;
  });
}

std::set<std::string> Fleet::names() const {
  std::set<std::string> names;
  for (const Member& named : named_) names.insert(named.url.host);
  return names;
}

void Fleet::place(const std::string& name, const std::vector<std::string>& addresses) {
  for (const Member& named : named_) {
    if (named.url.host == name) spread(named, addresses);
  }
  sweep();
}

void Fleet::spread(const Member& named, std::vector<std::string> addresses) {
  const auto is_its = [&](const Member& member) { return Member{member.duty, member.url} == named; };
  const auto has = [&](const std::string& address) { return std::ranges::count(addresses, address) > 0; };
  if (addresses.empty()) setting_.log.warn("{} has no address", named.url.host);
  std::erase_if(excluded_, [&](const Member& member) { return is_its(member) && !has(member.address); });
  for (const Server& server : servers_) {
    const Member& member = server->member();
    // Until its name has an address, one server stands for it and says why it is down.
    if (!is_its(member) || (member.address.empty() && addresses.empty())) continue;
    if (member.address.empty()) server->pin(addresses.front());
    if (!has(member.address) && !server->is_draining()) server->drain(setting_.options.drain_time);
  }
  for (std::string& address : addresses) {
    const Member member{named.duty, named.url, std::move(address)};
    if (std::ranges::count(excluded_, member) == 0 && servers_.size() < kMostServers) add(member);
  }
}

std::vector<Server> Fleet::usable(Duty duty, const History& history) const {
  std::vector<Server> found;
  std::ranges::copy_if(servers_, std::back_inserter(found), [&](const Server& server) {
    return server->member().duty == duty && server->is_up() && !server->is_draining() &&
           gives_same_bits(*server, history);
  });
  return found;
}

Server Fleet::best(std::vector<Server> servers, const Order& order, const History& history) {
  const auto failures = [&](const Server& server) {
    return std::ranges::count(history.failed, server->member());
  };
  const auto load = [](const Server& server) { return server->counts.in_progress; };
  const auto fewest = failures(*std::ranges::min_element(servers, {}, failures));
  std::erase_if(servers, [&](const Server& server) { return failures(server) > fewest; });
  const int least = load(*std::ranges::min_element(servers, {}, load));
  std::erase_if(servers,
                [&](const Server& server) { return load(server) > least + std::max(kSlack, least / 4); });

  const Server& chosen = *std::ranges::min_element(servers, {}, [&](const Server& server) {
    const size_t unseen = order.trail.size() - server->prefixes.shared(order.trail);
    return std::tuple(2 * unseen <= order.trail.size() ? unseen : order.trail.size(), load(server),
                      server->last_chosen);
  });
  chosen->last_chosen = ++choices_;
  chosen->prefixes.add(order.trail);
  return chosen;
}

std::optional<Team> Fleet::choose(const Order& order, const History& history) {
  std::vector<Server> prefills = usable(Duty::kPrefill, history);
  std::vector<Server> answerers = usable(Duty::kWorker, history);
  if (!order.generates || !prefills.empty())
    std::ranges::copy(usable(Duty::kDecode, history), std::back_inserter(answerers));
  if (answerers.empty()) return std::nullopt;
  Team team{.answerer = best(std::move(answerers), order, history)};
  if (order.generates && team.answerer->member().duty == Duty::kDecode)
    team.prefill = best(std::move(prefills), order, history);
  return team;
}

std::optional<std::string> Fleet::lack(const History& history) const {
  const auto has = [&](Duty duty) { return !usable(duty, history).empty(); };
  if (has(Duty::kWorker) || (has(Duty::kPrefill) && has(Duty::kDecode))) return std::nullopt;
  if (servers_.empty()) return "the router has no servers";
  const bool paired =
      std::ranges::any_of(servers_, [](const Server& each) { return each->member().duty != Duty::kWorker; });
  const Duty missing = !paired ? Duty::kWorker : has(Duty::kDecode) ? Duty::kPrefill : Duty::kDecode;
  const auto example =
      std::ranges::find(servers_, missing, [](const Server& each) { return each->member().duty; });
  if (example == servers_.end()) return fmt::format("the router has no {} server", name_of(missing));
  return fmt::format("no {} server can be used; of the one at {}: {}", name_of(missing),
                     (*example)->member().url.text(), why_not(**example));
}

}  // namespace baleen::router
