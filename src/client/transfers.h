#pragma once

#include "client/client.h"

namespace baleen::client {

// Client::run, for an endpoint whose URL is the server's root.
void run_transfers(const Endpoint& endpoint, const Traffic& traffic);

}  // namespace baleen::client
