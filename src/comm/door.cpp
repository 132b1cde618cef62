#include "comm/door.h"

#include <sys/stat.h>

#include <algorithm>
#include <fstream>
#include <system_error>

#include "comm/bytes.h"
#include "comm/terms.h"

namespace baleen::ports {
namespace {

constexpr size_t kMaxCardHosts = 32;
constexpr Seconds kPartingLimit{1};
// While the process has no descriptor to spare.
constexpr Seconds kShutTime{0.1};

// The same for processes that share a loopback interface.
std::string own_network() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  struct stat space{};
  stat("/proc/self/ns/net", &space);
  return fmt::format("{} {}", boot, space.st_ino);
}

void check_number(int port, int least) {
  require(port >= least && port <= 65535, "a port must be {} to 65535, not {}", least, port);
}

Descriptor listen_for(const PortOptions& options) {
  check_number(options.port.value_or(0), 0);
  const std::string host = options.host.empty() ? "0.0.0.0" : options.host;
  const Address address = resolve(host, options.port.value_or(0)).front();
  int error = 0;
  Descriptor listener = try_to_listen(address, error);
  if (error == EADDRINUSE && options.or_any_port) listener = try_to_listen(resolve(host, 0).front(), error);
  require(static_cast<bool>(listener), "cannot listen for other servers on {}: {}", address.text(),
          std::generic_category().message(error));
  return listener;
}

}  // namespace

Destination destination_of(const std::string& host, int port) {
  check_number(port, 1);
  try {
    return {resolve(host == "localhost" ? "127.0.0.1" : host, port, Lookup::kNone)};
  } catch (const Error&) {
    fail("'{}' is neither a numeric address nor localhost", printable(host));
  }
}

Destination destination_of(const Port::Card& card) {
  Destination destination;
  int port = 0;
  std::string network;
  std::string near;
  std::vector<std::string> far;
  try {
    ByteReader(card).read_into(destination.name, destination.key, port, network, near, far).expect_end();
    require(far.size() <= kMaxCardHosts, "it has {} addresses", far.size());
  } catch (const Error& error) {
    fail("its card cannot be read: {}", error.what());
  }
  for (const std::string& host : network == own_network() ? std::vector{near} : far) {
    destination.addresses.push_back(destination_of(host, port).addresses.front());
  }
  require(!destination.addresses.empty(), "it is on another machine, and listens only on {}",
          printable(near));
  return destination;
}

Door::Door(const PortOptions& options)
    : public_(options.port.has_value()),
      patience_(options.silence_timeout),
      secret_(options.secret),
      listener_(listen_for(options)),
      address_(own_address(listener_)) {
  std::string near = address_.host();
  std::vector<std::string> far;
  if (address_.is_wildcard()) {
    near = address_.storage.ss_family == AF_INET6 ? "::1" : "127.0.0.1";
    far = list_interfaces(address_).hosts;
    far.resize(std::min(far.size(), kMaxCardHosts));
  } else if (!address_.is_loopback()) {
    far = {near};
  }
  ByteWriter card;
  card.write(name_, key_, address_.port(), own_network(), near, far);
  card_.assign(card.bytes().begin(), card.bytes().end());
}

void Door::watch(std::vector<pollfd>& entries, Instant& until) const {
  if (now() >= shut_until_) {
    entries.push_back({listener_.get(), POLLIN});
  } else {
    until = std::min(until, shut_until_);
  }
  for (const std::list<Waiting>* calls : {&strangers_, &leavers_}) {
    for (const auto& [call, deadline] : *calls) {
      entries.push_back(call.entry());
      until = std::min(until, deadline);
    }
  }
}

std::vector<Door::Visitor> Door::attend() {
  std::vector<Visitor> visitors;
  strangers_.remove_if([&](Waiting& stranger) {
    std::optional<Frame> frame = stranger.call.receive();
    if (!frame) return stranger.call.state() != TcpCall::State::kOpen || now() >= stranger.deadline;
    if (frame->head.kind == FrameHead::Kind::kIntroduction && frame->head.version == FrameHead::kVersion) {
      visitors.push_back({std::move(stranger.call), std::move(*frame)});
    }
    return true;
  });
  // To close a socket with anything unread would throw away what it has yet to send.
  leavers_.remove_if([](Waiting& leaver) {
    leaver.call.receive();
    return leaver.call.state() != TcpCall::State::kOpen || now() >= leaver.deadline;
  });
  take_calls();
  return visitors;
}

void Door::take_calls() {
  try {
    Address caller;
    Descriptor socket = accept_from(listener_, caller);
    if (!socket) return;
    if (strangers_.size() >= kMaxStrangers) strangers_.pop_front();
    strangers_.push_back(
        {TcpCall(std::move(socket), kMaxHelloBytes, secret_, Proof::End::kCallee), now() + patience_});
    strangers_.back().call.post(FrameHead::Kind::kGreeting, bytes_of(name_));
  } catch (const Error&) {
    shut_until_ = now() + kShutTime;
  }
}

void Door::see_off(TcpCall call) {
  if (leavers_.size() >= kMaxStrangers) leavers_.pop_front();
  leavers_.push_back({std::move(call), now() + kPartingLimit});
}

}  // namespace baleen::ports
