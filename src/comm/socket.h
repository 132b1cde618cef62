#pragma once

// The little TCP that nodes need in order to meet. No socket blocks.

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <chrono>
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
  std::string text() const;  // "10.0.0.1:29500"
};

// Never empty. A name that has IPv4 addresses gets only those, so that all nodes choose alike. Throws Error,
// like the next two.
std::vector<Address> resolve(const std::string& host, int port);
Descriptor listen_at(const Address& address);
Descriptor connect_to(const Address& address, Instant deadline);
// Empty if nobody is there.
Descriptor accept_from(const Descriptor& listener, Address& caller);
Address own_address(const Descriptor& socket);

struct Interfaces {
  std::set<std::string> names;  // all of this machine's
  std::string holder;           // the one that has the address, or empty
};
Interfaces list_interfaces(const Address& address);

// It may return early. Entries with a negative descriptor are skipped.
void poll_until(std::span<pollfd> entries, Instant deadline);

}  // namespace baleen
