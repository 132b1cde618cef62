#include "bench/bare_link.h"

#include <atomic>
#include <thread>

#include "bench/timing.h"
#include "comm/freight.h"
#include "core/arithmetic.h"
#include "core/error.h"

namespace baleen {

double time_bare_link(size_t bytes, size_t message_bytes, int window) {
  using Clock = std::chrono::steady_clock;
  const Address loopback = resolve("127.0.0.1", 0).front();
  std::vector<std::byte> from(window * message_bytes, std::byte{1});
  std::vector<std::byte> to(from.size());
  const auto slot = [&](std::vector<std::byte>& memory, uint64_t number) {
    return std::span(memory).subspan(number % window * message_bytes, message_bytes);
  };
  // The first window opens the link, and is not timed.
  const uint64_t messages = window + ceil_div(bytes, message_bytes);
  std::atomic<uint64_t> landed = 0;
  const Port::Handlers handlers{
      .place = [&](Peer, Port::Label label, size_t) { return slot(to, label.ticket); },
      .landed = [&](Peer, Port::Label) { ++landed; }};
  const ports::Depot depots[] = {{loopback, from}, {loopback, to}};
  ports::Freight sender(depots[0], Peer{}, handlers);
  ports::Freight receiver(depots[1], Peer{}, handlers);
  sender.connect(receiver.address());
  receiver.connect(sender.address());
  const std::jthread receiving([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) receiver.progress();
  });

  uint64_t sent = 0;
  int under_way = 0;
  const auto carry = [&](uint64_t total) {
    while (landed < total || under_way > 0) {
      for (; sent < total && under_way < window; ++sent, ++under_way)
        sender.ship({{sent}, slot(from, sent), [&] { --under_way; }});
      sender.progress();
      check_ucx(sender.status(), "send a message");
    }
  };
  carry(window);
  const Clock::time_point start = Clock::now();
  carry(messages);
  return seconds_between(start, Clock::now()) * static_cast<double>(bytes) /
         static_cast<double>((messages - window) * message_bytes);
}

}  // namespace baleen
