#include "comm/connection.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <system_error>

#include "comm/bytes.h"
#include "core/units.h"

namespace baleen::ports {
namespace {

using Kind = FrameHead::Kind;

constexpr int kBeatsPerTimeout = 8;
constexpr Seconds kShortestBeat{0.001};
constexpr Seconds kLongestBeat{1};
// UCX may notice that a peer has gone before its reason has come.
constexpr Seconds kLastWords{0.05};
constexpr size_t kLongestReason = 2000;
constexpr size_t kMostUnsentBytes = 2 * kMaxMessageBytes;
// Then the other connections have their turn.
constexpr int kFramesInATurn = 64;

}  // namespace

template <class Step>
void Connection::attempt(const Step& step) {
  if (cause_) return;
  try {
    step();
  } catch (const Error& error) {
    cause_ = error.what();
    last_words_ = fmt::format("it gave up on this server, of which it says: {}", error.what());
  }
}

void Connection::dial(const std::function<Destination()>& find) {
  attempt([&] {
    destination_ = find();
    std::string failure;
    for (const Address& address : destination_.addresses) {
      try {
        dials_.emplace_back(start_connecting(address), kMaxHelloBytes, harbour_.options.secret,
                            Proof::End::kCaller);
      } catch (const Error& error) {
        failure = error.what();
      }
    }
    require(!dials_.empty(), "{} cannot be reached: {}", destination_.addresses.front().text(), failure);
  });
}

void Connection::await_greeting() {
  std::string failure;
  dials_.remove_if([&](TcpCall& call) {
    const std::optional<Frame> frame = call.receive();
    if (!frame && call.state() == TcpCall::State::kOpen) return false;
    if (call.state() == TcpCall::State::kClosed) {
      failure = call.error() != 0 ? std::generic_category().message(call.error()) : "it hung up";
    } else if (call.state() == TcpCall::State::kUnproven) {
      failure = kNoProof;
    } else if (frame && frame->head.version != FrameHead::kVersion) {
      failure = fmt::format("the protocol's version is {} here and {} there", FrameHead::kVersion,
                            frame->head.version);
    } else if (!frame || frame->head.kind != Kind::kGreeting) {
      failure = "what listens there is no port for transfers";
    } else if (destination_.name != 0 && !std::ranges::equal(frame->body, bytes_of(destination_.name))) {
      failure = "another server listens there now";
    } else {
      call_ = std::move(call);
    }
    return true;
  });
  if (call_) {
    dials_.clear();
    freight_.emplace(harbour_.depot, peer_, harbour_.handlers);
    return introduce();
  }
  require(!dials_.empty(), "{} cannot be reached: {}", destination_.addresses.front().text(), failure);
}

bool Connection::answer(Door::Visitor visitor) {
  Introduction theirs;
  try {
    theirs = read_introduction(visitor.introduction);
  } catch (const Error&) {
    return false;
  }
  call_ = std::move(visitor.call);
  if (!harbour_.door.opens_to(theirs.key)) {
    last_words_ = "it takes no calls by host and port";
    end();
    return false;
  }
  attempt([&] {
    // A caller that differs gets this side's terms all the same, and finds the cause for itself.
    if (differences(harbour_.options.terms, theirs.terms).empty()) {
      freight_.emplace(harbour_.depot, peer_, harbour_.handlers);
    }
    introduce();
    open(theirs);
  });
  return true;
}

void Connection::introduce() {
  const PortOptions& options = harbour_.options;
  call_->post(Kind::kIntroduction, ByteWriter()
                                       .write(destination_.key, options.silence_timeout, options.terms,
                                              freight_ ? freight_->address() : std::vector<std::byte>())
                                       .bytes());
}

Connection::Introduction Connection::read_introduction(const Frame& frame) {
  Introduction read;
  ByteReader(frame.body).read_into(read.key, read.silence_timeout, read.terms, read.address).expect_end();
  require(read.silence_timeout > Seconds(0), "it has no time limit");
  return read;
}

void Connection::check_terms(const TermList& theirs) const {
  std::vector<std::string> lines;
  for (const auto& [name, here, there] : differences(harbour_.options.terms, theirs)) {
    lines.push_back(
        fmt::format("{} is {} here and {} there", printable(name), printable(here), printable(there)));
  }
  require(lines.empty(), "the servers differ: {}", fmt::join(lines, "; "));
}

void Connection::open(const Introduction& theirs) {
  check_terms(theirs.terms);
  freight_->connect(theirs.address);
  open_ = true;
  call_->allow(kMaxMessageBytes);
  beat_ = std::clamp(theirs.silence_timeout / kBeatsPerTimeout, kShortestBeat, kLongestBeat);
  for (std::vector<std::byte>& message : std::exchange(messages_, {})) tell(std::move(message));
  for (Load& load : std::exchange(loads_, {})) ship(std::move(load));
}

void Connection::tell(std::vector<std::byte> message) {
  if (!open_) return messages_.push_back(std::move(message));
  attempt([&] {
    require(call_->unsent_bytes() <= kMostUnsentBytes, "it has left over {} unread",
            format_bytes(kMostUnsentBytes));
    call_->post(Kind::kMessage, message);
  });
}

void Connection::ship(Load load) {
  if (!open_ || cause_) return loads_.push_back(std::move(load));
  freight_->ship(std::move(load));
}

void Connection::hang_up(const std::string& why) {
  if (cause_) return;
  cause_ = why;
  last_words_ = fmt::format("it hung up: {}", why);
}

void Connection::watch(std::vector<pollfd>& entries, Instant& until) const {
  const Seconds limit = harbour_.options.silence_timeout;
  for (const TcpCall& call : dials_) entries.push_back(call.entry());
  if (call_) entries.push_back(call_->entry());
  until = std::min(until, (open_ ? call_->last_heard() : began_) + limit);
  if (!open_) return;
  until = std::min(until, next_beat_);
  if (broken_since_) {
    until = std::min(until, *broken_since_ + kLastWords);
  } else {
    entries.push_back({freight_->events(), POLLIN});
    if (const std::optional<Instant> since = freight_->waiting_since())
      until = std::min(until, *since + limit);
  }
}

bool Connection::arm() { return !open_ || broken_since_ || freight_->arm(); }

bool Connection::progress() {
  bool moved = false;
  attempt([&] {
    if (!call_) await_greeting();
    // The call comes first, so that a port which wakes from a freeze fetches nothing that was given up on.
    if (call_) moved = read();
    if (cause_) return;
    if (open_ && now() >= next_beat_) {
      next_beat_ = now() + beat_;
      call_->post(Kind::kHeartbeat);
    }
    if (open_ && !broken_since_) {
      moved |= freight_->progress();
      if (freight_->status() != UCS_OK) broken_since_ = now();
    }
    judge();
  });
  return moved;
}

bool Connection::read() {
  int frames = 0;
  for (; frames < kFramesInATurn && !cause_; ++frames) {
    const std::optional<Frame> frame = call_->receive();
    if (!frame) break;
    take(*frame);
  }
  require(call_->state() != TcpCall::State::kForeign, "it sent a malformed message");
  require(call_->state() != TcpCall::State::kUnproven, "a message was changed on its way");
  require(call_->state() != TcpCall::State::kClosed, "its process has ended, or the connection was cut");
  return frames > 0;
}

void Connection::take(const Frame& frame) {
  const Kind kind = frame.head.kind;
  if (kind == Kind::kRefusal) {
    cause_ = printable(ByteReader(frame.body).read<std::string>(), kLongestReason);
  } else if (kind == Kind::kIntroduction && !open_) {
    open(read_introduction(frame));
  } else if (kind == Kind::kMessage && open_) {
    harbour_.handlers.hear(peer_, frame.body);
  } else {
    require(kind == Kind::kHeartbeat && open_, "it sent a malformed message");
  }
}

void Connection::judge() const {
  const Seconds limit = harbour_.options.silence_timeout;
  if (!open_) {
    if (now() - began_ < limit) return;
    fail("{} has not answered within {:g} s", destination_.addresses.front().text(), limit.count());
  }
  if (now() - call_->last_heard() >= limit) fail("it has been silent for {:g} s", limit.count());
  if (broken_since_) {
    if (now() - *broken_since_ < kLastWords) return;
    fail("its connection broke: {}", ucs_status_string(freight_->status()));
  }
  if (now() - freight_->waiting_since().value_or(now()) >= limit) {
    fail("no load has arrived for {:g} s; check UCX_NET_DEVICES and UCX_TLS", limit.count());
  }
}

std::vector<Load> Connection::end() {
  if (call_ && !last_words_.empty()) {
    call_->post(Kind::kRefusal, ByteWriter().write(last_words_).bytes());
    harbour_.door.see_off(std::move(*call_));
  }
  call_.reset();
  if (freight_) std::ranges::move(freight_->close(), std::back_inserter(loads_));
  return std::move(loads_);
}

}  // namespace baleen::ports
