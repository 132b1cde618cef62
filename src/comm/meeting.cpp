#include "comm/meeting.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <list>
#include <optional>
#include <thread>

#include "comm/bytes.h"
#include "comm/terms.h"
#include "core/layout.h"
#include "core/units.h"

namespace baleen {
namespace {

using Kind = FrameHead::Kind;

constexpr size_t kMaxAnswerBytes = Layout::kMaxRanks * kMaxHelloBytes;

constexpr Seconds kDialLimit{5};
constexpr Seconds kRedialPause{0.05};
// Node 0's word on who is missing is worth this much more waiting.
constexpr Seconds kAnswerGrace{0.5};

constexpr std::string_view kLoopbackRemedy =
    "only this machine can reach that address, so for nodes elsewhere give --master-addr one that they can";

void say(const Rendezvous& rendezvous, const std::string& line) {
  if (rendezvous.log) rendezvous.log(line);
}

std::string describe_nodes(const std::vector<int>& nodes) {
  return describe_ranks(nodes).replace(0, std::string_view("rank").size(), "node");
}

// Node 0's side. After a difference it stays to refuse the nodes still to come, which would otherwise wait
// out their time and never learn why.
class Host {
 public:
  explicit Host(const Rendezvous& rendezvous)
      : rendezvous_(rendezvous),
        deadline_(now() + rendezvous.meeting_timeout),
        address_(resolve(rendezvous.address, rendezvous.port).front()),
        listener_(listen_at(address_)),
        unrefused_(rendezvous.nodes - 1) {}

  Meeting meet(const std::function<Card(const Address&)>& make_card) {
    // Debian gives a machine's own name the address 127.0.1.1.
    const std::string& name = rendezvous_.address;
    if (address_.is_loopback() && name != "localhost" && address_.text().find(name) == std::string::npos) {
      say(rendezvous_, fmt::format("Beware: {} resolves to {}; {}", name, address_.text(), kLoopbackRemedy));
    }
    Card card = make_card(address_);
    for (;;) {
      const std::vector<int> missing = missing_nodes();
      if (!differences_.empty()) {
        refuse_all();
        if (unrefused_ <= 0 || now() >= deadline_) throw Error(refusal());
        announce(fmt::format("{}. Node 0 stays to tell {} more", refusal(), unrefused_));
      } else if (missing.empty()) {
        return welcome(std::move(card));
      } else if (now() >= deadline_) {
        const std::string why = fmt::format("{} did not come to {} within {:g} s", describe_nodes(missing),
                                            address_.text(), rendezvous_.meeting_timeout.count());
        tell_nodes(Kind::kRefusal, why);
        throw Error(address_.is_loopback() ? fmt::format("{}; {}", why, kLoopbackRemedy) : why);
      } else if (announce(fmt::format("Waiting at {} for {}", address_.text(), describe_nodes(missing)))) {
        tell_nodes(Kind::kWaiting, describe_nodes(missing));
      }
      attend();
    }
  }

 private:
  struct Guest {
    TcpCall call;
    std::string origin;
    bool is_node = false;
    int node = 0;
    Card card;
  };

  std::vector<int> missing_nodes() const {
    std::vector<int> missing;
    for (int node = 1; node < rendezvous_.nodes; ++node) {
      if (std::ranges::find(guests_, node, &Guest::node) == guests_.end()) missing.push_back(node);
    }
    return missing;
  }

  // Returns whether it is news.
  bool announce(const std::string& line) {
    if (line == announced_) return false;
    say(rendezvous_, announced_ = line);
    return true;
  }

  void tell_nodes(Kind kind, const std::string& text) {
    for (Guest& guest : guests_) {
      if (guest.is_node) guest.call.send(kind, text);
    }
  }

  void attend() {
    std::vector<pollfd> entries = {{listener_.get(), POLLIN}};
    for (const Guest& guest : guests_) entries.push_back(guest.call.entry());
    poll_until(entries, deadline_);

    // Departures first, so that a node that was restarted is not taken for its own double.
    guests_.remove_if([](Guest& guest) {
      return guest.is_node && (guest.call.receive() || guest.call.state() != TcpCall::State::kOpen);
    });
    guests_.remove_if([&](Guest& guest) { return !guest.is_node && !hear(guest); });

    Address caller;
    Descriptor socket = accept_from(listener_, caller);
    if (!socket) return;
    if (guests_.size() >= rendezvous_.nodes + kMaxStrangers) {
      const auto oldest = std::ranges::find(guests_, false, &Guest::is_node);
      if (oldest != guests_.end()) guests_.erase(oldest);
    }
    guests_.push_back(
        {TcpCall(std::move(socket), kMaxHelloBytes, rendezvous_.secret, Proof::End::kCallee), caller.text()});
  }

  // Returns whether the guest may stay.
  bool hear(Guest& guest) {
    const std::optional<Frame> frame = guest.call.receive();
    const TcpCall::State state = guest.call.state();
    if (!frame && (state == TcpCall::State::kOpen || state == TcpCall::State::kClosed))
      return state == TcpCall::State::kOpen;
    try {
      require(state != TcpCall::State::kUnproven, "{}", kNoProof);
      require(frame && frame->head.kind == Kind::kHello, "it is no node");
      admit(guest, *frame);
    } catch (const Error& error) {
      say(rendezvous_, fmt::format("Ignoring a call from {}: {}", guest.origin, error.what()));
    }
    return guest.is_node;
  }

  void admit(Guest& guest, const Frame& hello) {
    if (hello.head.version != FrameHead::kVersion) {
      guest.is_node = true;
      return differ(fmt::format("the protocol's version is {} on node 0 and {} on the node at {}",
                                FrameHead::kVersion, hello.head.version, guest.origin));
    }
    int nodes = 0;
    int node = 0;
    TermList terms;
    ByteReader(hello.body).read_into(nodes, node, terms, guest.card).expect_end();

    const auto compare = [&](const std::string& name, const std::string& here, const std::string& there) {
      if (here == there) return;
      differ(fmt::format("{} is {} on node 0 and {} on node {}", printable(name), printable(here),
                         printable(there), node));
    };
    compare("--nnodes", std::to_string(rendezvous_.nodes), std::to_string(nodes));
    // There is no telling which count is right, so node 0 stays only for the nodes that both expect.
    if (nodes < rendezvous_.nodes) unrefused_ = std::min(unrefused_, std::max(nodes, 1) - 1 - refused_);
    if (node < 1 || node >= rendezvous_.nodes) {
      differ(fmt::format("the node at {} has --node-rank {}, and node 0 expects {} to {}", guest.origin, node,
                         1, rendezvous_.nodes - 1));
    } else if (const auto twin = std::ranges::find(guests_, node, &Guest::node); twin != guests_.end()) {
      differ(
          fmt::format("the nodes at {} and {} both have --node-rank {}", twin->origin, guest.origin, node));
    }
    for (const auto& [name, here, there] : differences(rendezvous_.terms, terms)) compare(name, here, there);
    guest.is_node = true;
    guest.node = node;
  }

  void differ(const std::string& how) {
    if (differences_.size() < kMaxDifferences && std::ranges::count(differences_, how) == 0) {
      differences_.push_back(how);
    }
  }

  std::string refusal() const { return fmt::format("the nodes differ: {}", fmt::join(differences_, "; ")); }

  void refuse_all() {
    tell_nodes(Kind::kRefusal, refusal());
    const auto told = static_cast<int>(guests_.remove_if([](const Guest& guest) { return guest.is_node; }));
    refused_ += told;
    unrefused_ -= told;
  }

  Meeting welcome(Card own) {
    Meeting meeting{.key = random_key(),
                    .cards = std::vector<Card>(rendezvous_.nodes),
                    .lifelines = std::vector<Descriptor>(rendezvous_.nodes)};
    guests_.remove_if([](const Guest& guest) { return !guest.is_node; });
    meeting.cards[0] = std::move(own);
    for (Guest& guest : guests_) meeting.cards[guest.node] = std::move(guest.card);
    ByteWriter answer;
    answer.write(meeting.key, meeting.cards);
    for (Guest& guest : guests_) {
      guest.call.send(Kind::kWelcome, answer.bytes());
      meeting.lifelines[guest.node] = guest.call.release();
    }
    return meeting;
  }

  const Rendezvous& rendezvous_;
  Instant deadline_;
  Address address_;
  Descriptor listener_;
  std::list<Guest> guests_;
  std::vector<std::string> differences_;
  int refused_ = 0;
  int unrefused_;
  std::string announced_;
};

// Any other node's side. Node 0 may not have started, or may be restarted, and its name may not exist yet.
class Visitor {
 public:
  explicit Visitor(const Rendezvous& rendezvous)
      : rendezvous_(rendezvous),
        deadline_(now() + rendezvous.meeting_timeout),
        place_(fmt::format("{}:{}", rendezvous.address, rendezvous.port)) {}

  Meeting meet(const std::function<Card(const Address&)>& make_card) {
    ByteWriter hello;
    do {
      if (Descriptor socket = dial()) {
        if (hello.bytes().empty()) {
          hello.write(rendezvous_.nodes, rendezvous_.node, rendezvous_.terms, make_card(own_address(socket)));
          require(hello.bytes().size() <= kMaxHelloBytes, "this node's terms take {}, and the limit is {}",
                  format_bytes(hello.bytes().size()), format_bytes(kMaxHelloBytes));
        }
        TcpCall call(std::move(socket), kMaxAnswerBytes, rendezvous_.secret, Proof::End::kCaller);
        call.send(Kind::kHello, hello.bytes());
        if (std::optional<Meeting> meeting = await_welcome(call)) return std::move(*meeting);
      }
      std::this_thread::sleep_for(kRedialPause);
    } while (now() < deadline_);
    fail("{} did not come to {} within {:g} s{}", missing_, place_, rendezvous_.meeting_timeout.count(),
         detail_);
  }

 private:
  void wait_for(const std::string& missing, const std::string& why = "") {
    const std::string detail = why.empty() ? "" : fmt::format(" ({})", why);
    if (missing == missing_ && detail == detail_) return;
    say(rendezvous_, fmt::format("Waiting at {} for {}{}", place_, missing_ = missing, detail_ = detail));
  }

  Descriptor dial() {
    try {
      const std::vector<Address> addresses = resolve(rendezvous_.address, rendezvous_.port);
      return connect_to(addresses[dials_++ % addresses.size()], std::min(deadline_, now() + kDialLimit));
    } catch (const Error& error) {
      wait_for("node 0", error.what());
      return Descriptor();
    }
  }

  std::optional<Meeting> await_welcome(TcpCall& call) {
    bool answered = false;
    while (call.state() == TcpCall::State::kOpen && now() < deadline_ + kAnswerGrace) {
      const std::optional<Frame> frame = call.receive();
      if (!frame) {
        pollfd entry = call.entry();
        if (call.state() == TcpCall::State::kOpen) poll_until({&entry, 1}, deadline_ + kAnswerGrace);
        continue;
      }
      ByteReader reader(frame->body);
      if (frame->head.kind == Kind::kRefusal) throw Error(reader.read<std::string>());
      require(frame->head.version == FrameHead::kVersion,
              "the nodes differ: the protocol's version is {} on node 0 and {} on node {}",
              frame->head.version, FrameHead::kVersion, rendezvous_.node);
      if (frame->head.kind == Kind::kWelcome) return read_welcome(reader, call);
      answered = true;
      wait_for(printable(reader.read<std::string>()));
    }
    require(call.state() != TcpCall::State::kUnproven, "cannot join node 0 at {}: {}", place_, kNoProof);
    require(call.state() != TcpCall::State::kForeign,
            "what listens on {} is no node 0; check --master-addr and --master-port", place_);
    if (call.state() == TcpCall::State::kClosed) {
      wait_for("node 0", "it hung up");
    } else if (!answered) {
      wait_for("node 0", "no answer");
    }
    return {};
  }

  Meeting read_welcome(ByteReader& reader, TcpCall& call) const {
    Meeting meeting{.lifelines = std::vector<Descriptor>(rendezvous_.nodes)};
    reader.read_into(meeting.key, meeting.cards).expect_end();
    require(meeting.cards.size() == meeting.lifelines.size(), "node 0 introduced {} nodes, not {}",
            meeting.cards.size(), rendezvous_.nodes);
    meeting.lifelines[0] = call.release();
    return meeting;
  }

  const Rendezvous& rendezvous_;
  Instant deadline_;
  std::string place_;
  size_t dials_ = 0;
  std::string missing_;
  std::string detail_;
};

}  // namespace

Meeting meet(const Rendezvous& rendezvous, const std::function<Card(const Address&)>& make_card) {
  require(rendezvous.nodes >= 1 && rendezvous.nodes <= Layout::kMaxRanks, "--nnodes must be 1 to {}, not {}",
          Layout::kMaxRanks, rendezvous.nodes);
  require(rendezvous.node >= 0 && rendezvous.node < rendezvous.nodes,
          "--node-rank must be 0 to {} with --nnodes {}, not {}", rendezvous.nodes - 1, rendezvous.nodes,
          rendezvous.node);
  require(!rendezvous.address.empty(), "several nodes need --master-addr, the address of node 0");
  require(rendezvous.port >= 1 && rendezvous.port <= 65535, "--master-port must be 1 to 65535, not {}",
          rendezvous.port);
  return rendezvous.node == 0 ? Host(rendezvous).meet(make_card) : Visitor(rendezvous).meet(make_card);
}

}  // namespace baleen
