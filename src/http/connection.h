#pragma once

// Private to this folder, which keeps Boost out of every other.

#include <atomic>
#include <boost/asio/ip/tcp.hpp>
#include <cstddef>
#include <unordered_set>

#include "http/server.h"

namespace baleen::http {

class Closable {
 public:
  virtual ~Closable() = default;
  virtual void close() = 0;
};

// What a server's connections share. All but the count belongs to the server's thread.
struct Site {
  Limits limits;
  Handler& handler;
  TlsContext tls;
  std::unordered_set<Closable*> connections;
  size_t body_bytes = 0;
  std::atomic<int> requests_in_progress = 0;
};

// Serves the socket until either side closes it.
void start_connection(boost::asio::ip::tcp::socket socket, Site& site);

}  // namespace baleen::http
