#pragma once

#include <string>

#include "router/relay.h"

namespace baleen::router {

// GET /servers.
std::string list_servers(const Fleet& fleet);
// GET /metrics.
std::string scrape(const Fleet& fleet, const Relays& relays);

}  // namespace baleen::router
