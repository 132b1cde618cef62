#pragma once

// How nodes find each other: each calls node 0, which compares their terms and then gives everyone's card to
// all.

#include "comm/network.h"
#include "comm/tcp_call.h"

namespace baleen {

// How to reach a node.
using Card = std::vector<std::byte>;

struct Meeting {
  uint64_t key = 0;  // tells this server's messages from any other's
  std::vector<Card> cards;
  // By node: the calls, which node 0 has to every node and the others to node 0. Nothing more is said on
  // them, but they close the moment a process ends, which not every transport notices.
  std::vector<Descriptor> lifelines;
};

// `make_card` is called once, with the address at which this node meets the others. Throws Error.
Meeting meet(const Rendezvous& rendezvous, const std::function<Card(const Address&)>& make_card);

}  // namespace baleen
