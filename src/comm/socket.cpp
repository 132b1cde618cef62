#include "comm/socket.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/in.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <system_error>

#include "core/error.h"

namespace baleen {
namespace {

std::string reason(int error = errno) { return std::generic_category().message(error); }

// Empty if it is no internet address.
std::string host_of(const sockaddr* address) {
  char host[NI_MAXHOST] = "";
  if (address != nullptr && (address->sa_family == AF_INET || address->sa_family == AF_INET6)) {
    getnameinfo(address, address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6), host,
                sizeof(host), nullptr, 0, NI_NUMERICHOST);
  }
  return host;
}

// With SO_REUSEADDR a restarted server can have a port whose connections linger in TIME_WAIT.
Descriptor open_socket(const Address& address) {
  Descriptor opened(socket(address.storage.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!opened) fail("cannot open a socket for {}: {}", address.text(), reason());
  const int yes = 1;
  setsockopt(opened.get(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof(yes));
  return opened;
}

}  // namespace

bool Address::is_loopback() const { return host().starts_with("127.") || host() == "::1"; }

bool Address::is_wildcard() const { return host() == "0.0.0.0" || host() == "::"; }

std::string Address::host() const { return host_of(get()); }

std::string Address::text() const {
  return fmt::format("{}:{}", storage.ss_family == AF_INET6 ? "[" + host() + "]" : host(), port());
}

int Address::port() const {
  return ntohs(storage.ss_family == AF_INET6 ? reinterpret_cast<const sockaddr_in6*>(&storage)->sin6_port
                                             : reinterpret_cast<const sockaddr_in*>(&storage)->sin_port);
}

std::vector<Address> resolve(const std::string& host, int port, Lookup lookup) {
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  const std::string name = bracketed ? host.substr(1, host.size() - 2) : host;
  const addrinfo hints{.ai_flags = AI_NUMERICSERV | (lookup == Lookup::kNone ? AI_NUMERICHOST : 0),
                       .ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  const int status = getaddrinfo(name.c_str(), std::to_string(port).c_str(), &hints, &first);
  if (status != 0) fail("cannot resolve '{}': {}", host, gai_strerror(status));
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, freeaddrinfo);

  std::vector<Address> addresses;
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
    Address& address = addresses.emplace_back(Address{.size = entry->ai_addrlen});
    std::memcpy(&address.storage, entry->ai_addr, entry->ai_addrlen);
  }
  const auto is_v6 = [](const Address& address) { return address.storage.ss_family != AF_INET; };
  if (!std::ranges::all_of(addresses, is_v6)) std::erase_if(addresses, is_v6);
  return addresses;
}

Descriptor try_to_listen(const Address& address, int& error) {
  Descriptor listener = open_socket(address);
  if (bind(listener.get(), address.get(), address.size) == 0 && listen(listener.get(), SOMAXCONN) == 0) {
    return listener;
  }
  error = errno;
  return Descriptor();
}

Descriptor listen_at(const Address& address) {
  int error = 0;
  if (Descriptor listener = try_to_listen(address, error)) return listener;
  fail("node 0 cannot listen on {}: {}; {}", address.text(), reason(error),
       error == EADDRNOTAVAIL ? "--master-addr must be an address of the machine with --node-rank 0"
                              : "start only one node 0, or choose another --master-port");
}

Descriptor start_connecting(const Address& address) {
  Descriptor connection = open_socket(address);
  if (connect(connection.get(), address.get(), address.size) != 0 && errno != EINPROGRESS) {
    throw Error(reason());
  }
  // While nobody listens on a local port, the kernel may pick that very port to call it from.
  if (own_address(connection).text() == address.text()) throw Error(reason(ECONNREFUSED));
  return connection;
}

Descriptor connect_to(const Address& address, Instant deadline) {
  Descriptor connection = start_connecting(address);
  pollfd entry{connection.get(), POLLOUT};
  do {
    poll_until({&entry, 1}, deadline);
  } while (entry.revents == 0 && now() < deadline);
  int error = ETIMEDOUT;
  socklen_t size = sizeof(error);
  if (entry.revents != 0) getsockopt(connection.get(), SOL_SOCKET, SO_ERROR, &error, &size);
  if (error != 0) throw Error(reason(error));
  return connection;
}

Descriptor accept_from(const Descriptor& listener, Address& caller) {
  Descriptor connection(accept4(listener.get(), caller.get(), &caller.size, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (!connection && (errno == EMFILE || errno == ENFILE)) fail("node 0 cannot take a call: {}", reason());
  return connection;
}

Address own_address(const Descriptor& socket) {
  Address address;
  getsockname(socket.get(), address.get(), &address.size);
  return address;
}

Interfaces list_interfaces(const Address& address) {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) fail("cannot list the network interfaces: {}", reason());
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);

  const std::string host = host_of(address.get());
  Interfaces found;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    const std::string name(entry->ifa_name, std::strcspn(entry->ifa_name, ":"));  // eth0:1 is eth0
    found.names.insert(name);
    const bool loopback = (entry->ifa_flags & IFF_LOOPBACK) != 0 && address.is_loopback();
    if (loopback || host_of(entry->ifa_addr) == host) found.holder = name;
    const bool outward = (entry->ifa_flags & (IFF_UP | IFF_LOOPBACK)) == IFF_UP && entry->ifa_addr != nullptr;
    if (!outward || entry->ifa_addr->sa_family != address.storage.ss_family) continue;
    // One with a scope, such as fe80::1%eth0, means nothing on another machine.
    if (const std::string own = host_of(entry->ifa_addr); own.find('%') == std::string::npos) {
      found.hosts.push_back(own);
    }
  }
  return found;
}

void poll_until(std::span<pollfd> entries, Instant deadline) {
  const Seconds left = std::clamp<Seconds>(deadline - now(), Seconds(0), std::chrono::hours(1));
  const auto whole = std::chrono::floor<std::chrono::seconds>(left);
  const timespec time{whole.count(), std::chrono::floor<std::chrono::nanoseconds>(left - whole).count()};
  for (pollfd& entry : entries) entry.revents = 0;
  ppoll(entries.data(), entries.size(), &time, nullptr);
}

}  // namespace baleen
