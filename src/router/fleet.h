#pragma once

#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "router/order.h"
#include "router/upstream.h"

namespace baleen::router {

// The servers that share one try at a request.
struct Team {
  std::shared_ptr<Upstream> prefill;  // only with a decode server, and only to generate
  std::shared_ptr<Upstream> answerer;
};

// The numerics of whoever computes the prompt, and of whoever computes the rest.
struct Numerics {
  std::string prompt;
  std::string answer;
};

// What a request's earlier tries mean for its next.
struct History {
  std::optional<Numerics> numerics;  // of the tokens that its client has been sent
  std::vector<Member> failed;        // are chosen last
};

class Fleet {
 public:
  static constexpr size_t kMostServers = 1024;

  explicit Fleet(const Setting& setting);

  std::span<const std::shared_ptr<Upstream>> servers() const { return servers_; }

  // Takes back one that is draining. Throws BadRequest if there are too many.
  void join(const Member& member);
  // Each gets no new requests, and leaves once it has none, or after the time. A name stands for all its
  // addresses, and one of those stays out until the name has lost it or is joined again. Throws BadRequest if
  // none is here.
  void drain(std::span<const http::Url> urls, std::chrono::milliseconds time);
  // Lets those go that have drained.
  void sweep();

  // A name stands for a server at each of its addresses. Those that it loses are drained.
  std::set<std::string> names() const;
  void place(const std::string& name, const std::vector<std::string>& addresses);

  // Of the servers that are nearly as idle as any, the one that has seen most of the prompt, if that is half
  // of it or more; otherwise the idlest. Empty if there is none that will do.
  std::optional<Team> choose(const Order& order, const History& history);
  // Why a request to generate can find no team, if it cannot.
  std::optional<std::string> lack(const History& history = {}) const;

 private:
  void add(const Member& member);
  void spread(const Member& named, std::vector<std::string> addresses);
  std::vector<std::shared_ptr<Upstream>> usable(Duty duty, const History& history) const;
  std::shared_ptr<Upstream> best(std::vector<std::shared_ptr<Upstream>> servers, const Order& order,
                                 const History& history);

  const Setting setting_;
  std::vector<std::shared_ptr<Upstream>> servers_;
  std::vector<Member> named_;     // without addresses
  std::vector<Member> excluded_;  // addresses of theirs that have been drained
  uint64_t choices_ = 0;
};

}  // namespace baleen::router
