#pragma once

// Servers behind a router, each in processes of its own.

#include "e2e/wide_model.h"

namespace baleen {

class Fleet {
 public:
  // `role` is prefill, decode or worker.
  ServerProcess& add(const std::string& role, const Launch& launch = {}, int nodes = 1) {
    const Words flags = {"--disaggregation-mode=" + role, "--disaggregation-bootstrap-port=0"};
    ServerProcess& server =
        servers_.emplace_back(nodes, role == "worker" ? launch : with(launch, flags)).front();
    members_.insert(members_.end(), {"--" + role, server.url()});
    return server;
  }

  // Over all that have been added. Returns once it uses them all.
  ServerProcess& route(const Words& flags = {}) {
    ServerProcess& router =
        router_.emplace(with({.flags = members_, .routes = true}, flags), ServerProcess::NoWait{});
    router.await_serving();
    for (size_t i = 0; i < members_.size(); i += 2)
      router.await_line(fmt::format("Using the {} server at {}", members_[i].substr(2), members_[i + 1]));
    return router;
  }

 private:
  std::deque<Cluster> servers_;
  Words members_;
  std::optional<ServerProcess> router_;
};

// Of all its groups.
inline double total_of(const ServerProcess& server, std::string_view name) {
  const int groups = server.get("/server_info").json()["dp_size"];
  const Answer metrics = server.get("/metrics");
  double total = 0;
  for (int group = 0; group < groups; ++group)
    total += metrics.metric(name, fmt::format("engine=\"{}\"", group));
  return total;
}

inline bool falls_idle(const ServerProcess& server) {
  return eventually([&] {
    return total_of(server, "vllm:kv_cache_usage_perc") + total_of(server, "vllm:num_requests_running") +
               total_of(server, "vllm:num_requests_waiting") ==
           0;
  });
}

inline std::string difference(const Json& expected, const Json& got) {
  return expected == got ? "" : Json::diff(expected, got).dump().substr(0, 600);
}

}  // namespace baleen
