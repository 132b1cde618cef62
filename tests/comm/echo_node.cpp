// echo_node NODES NODE PORT: joins a meeting on loopback and returns every report to its sender, until it is
// killed.

#include <unistd.h>

#include "comm/network.h"

int main(int count, char** words) {
  using namespace baleen;
  if (count != 4) return 2;
  const std::unique_ptr<Network> network = connect_over_ucx({.nodes = std::stoi(words[1]),
                                                             .node = std::stoi(words[2]),
                                                             .address = "127.0.0.1",
                                                             .port = std::stoi(words[3]),
                                                             .meeting_timeout = std::chrono::seconds(60),
                                                             .silence_timeout = std::chrono::seconds(1)});
  network->listen(Topic::kReports, [&](int from, Network::Bytes head, Network::Bytes body) {
    network->send(from, Topic::kReports, head, body);
  });
  for (;;) pause();
}
