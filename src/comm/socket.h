#pragma once

// The little TCP that nodes and ports need in order to meet. No socket blocks.

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <chrono>
#include <cstdint>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace baleen {

using Seconds = std::chrono::duration<double>;
// In floating point, so that no time limit is too long to add.
using Instant = std::chrono::time_point<std::chrono::steady_clock, Seconds>;
inline Instant now() { return std::chrono::steady_clock::now(); }

class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }

  int get() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }

 private:
  int number_;
};

struct Address {
  sockaddr_storage storage{};
  socklen_t size = sizeof(storage);

  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }
  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
  bool is_loopback() const;
  bool is_wildcard() const;
  std::string host() const;
  int port() const;
  std::string text() const;  // "10.0.0.1:29500"
};

// Looking a name up can take seconds.
enum class Lookup : uint8_t { kNames, kNone };

// Never empty. A name that has IPv4 addresses gets only those, so that all nodes choose alike. Throws Error,
// like the next three.
std::vector<Address> resolve(const std::string& host, int port, Lookup lookup = Lookup::kNames);
Descriptor listen_at(const Address& address);
Descriptor connect_to(const Address& address, Instant deadline);
// Returns at once. A failure may show only when the socket is read.
Descriptor start_connecting(const Address& address);
// Empty if it cannot, with the system's number for why.
Descriptor try_to_listen(const Address& address, int& error);
// Empty if nobody is there.
Descriptor accept_from(const Descriptor& listener, Address& caller);
Address own_address(const Descriptor& socket);

struct Interfaces {
  std::set<std::string> names;     // all of this machine's
  std::string holder;              // the one that has the address, or empty
  std::vector<std::string> hosts;  // the addresses of its family by which other machines may reach this one
};
Interfaces list_interfaces(const Address& address);

// It may return early. Entries with a negative descriptor are skipped.
void poll_until(std::span<pollfd> entries, Instant deadline);

}  // namespace baleen
