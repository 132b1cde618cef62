#pragma once

// One server as several processes, which talk over UCX on loopback.

#include <gmock/gmock.h>

#include <deque>

#include "comm/nodes.h"
#include "core/error.h"
#include "e2e/server_process.h"

namespace baleen {

using Words = std::vector<std::string>;

inline Launch with(Launch launch, const Words& flags) {
  launch.flags.insert(launch.flags.end(), flags.begin(), flags.end());
  return launch;
}

class Cluster {
 public:
  explicit Cluster(const std::vector<Launch>& launches) {
    for (size_t node = 0; node < launches.size(); ++node) {
      Launch launch = launches[node];
      if (launches.size() > 1) {
        launch =
            with(launch, {fmt::format("--nnodes={}", launches.size()), fmt::format("--node-rank={}", node),
                          "--master-addr=127.0.0.1", fmt::format("--master-port={}", port_.number())});
      }
      if (node > 0) launch.flags.push_back("--headless");
      // NCCL takes two processes for two machines only if they say so.
      launch.environment.insert(launch.environment.end(),
                                {fmt::format("NCCL_HOSTID=node{}", node), "NCCL_SOCKET_IFNAME=lo",
                                 "NCCL_IB_DISABLE=1", "NCCL_RAS_ENABLE=0"});
      nodes_.emplace_back(launch, ServerProcess::NoWait{});
    }
  }

  // Returns once they are serving.
  Cluster(int nodes, const Launch& launch) : Cluster(std::vector(nodes, launch)) {
    front().await_serving();
    for (int node = 1; node < nodes; ++node) nodes_[node].await_line("Ready.");
  }

  ServerProcess& front() { return nodes_.front(); }
  ServerProcess& operator[](int node) { return nodes_[node]; }

  void expect_exits(int code, std::string_view last_words = "") {
    for (ServerProcess& node : nodes_) {
      EXPECT_EQ(node.wait(), code) << node.log();
      EXPECT_THAT(node.log(), testing::HasSubstr(last_words));
    }
  }

 private:
  ReservedPort port_;
  std::deque<ServerProcess> nodes_;
};

inline Json choices_of(const Answer& answer) {
  require(answer.status == 200, "{} {}", answer.status, answer.body);
  return answer.json().at("choices");
}

}  // namespace baleen
