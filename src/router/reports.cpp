#include "router/reports.h"

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include "server/json_writer.h"

namespace baleen::router {

std::string list_servers(const Fleet& fleet) {
  JsonWriter out;
  out.begin_object().key("servers").begin_array();
  for (const auto& server : fleet.servers()) {
    out.begin_object()
        .field("url", server->member().url.text())
        .field("role", name_of(server->member().duty));
    out.field("address", server->address());
    out.field("state", server->state());
    out.field("fault", server->is_up() ? std::nullopt : std::optional(server->fault()));
    out.field("numerics", server->identity().numerics)
        .field("requests_in_progress", server->counts.in_progress);
    out.end_object();
  }
  return out.end_array().end_object().take();
}

std::string scrape(const Fleet& fleet, const Relays& relays) {
  using enum prometheus::MetricType;
  std::vector<prometheus::MetricFamily> families;
  const auto begin = [&](prometheus::MetricType type, const std::string& name, const char* help) {
    families.push_back({"baleen:router_" + name, help, type});
  };
  const auto add = [&](auto count, std::vector<prometheus::ClientMetric::Label> labels = {}) {
    const auto value = static_cast<double>(count);
    families.back().metric.push_back({.label = std::move(labels), .counter = {value}, .gauge = {value}});
  };
  const auto add_servers = [&](const auto& count) {
    for (const auto& server : fleet.servers()) {
      const Member& member = server->member();
      std::vector<prometheus::ClientMetric::Label> labels = {{"url", member.url.text()},
                                                             {"role", std::string(name_of(member.duty))}};
      if (!member.address.empty()) labels.push_back({"address", member.address});
      add(count(*server), std::move(labels));
    }
  };

  const Relays::Counts& counts = relays.counts();
  begin(Counter, "requests_total", "Requests for the servers that have ended.");
  add(counts.answered, {{"outcome", "answered"}});
  add(counts.failed, {{"outcome", "failed"}});
  add(counts.abandoned, {{"outcome", "abandoned"}});
  begin(Gauge, "requests_in_progress", "Requests that are with a server or wait for one.");
  add(relays.in_progress());
  begin(Counter, "retries_total", "Tries after a request's first.");
  add(counts.retries);
  begin(Counter, "resumed_total", "Tries that went on from tokens already sent.");
  add(counts.resumed);
  begin(Gauge, "server_up", "Whether the server passed its last check.");
  add_servers([](const Upstream& server) { return server.is_up(); });
  begin(Gauge, "server_requests_in_progress", "Requests that the server has now.");
  add_servers([](const Upstream& server) { return server.counts.in_progress; });
  begin(Counter, "server_requests_total", "Requests sent to the server.");
  add_servers([](const Upstream& server) { return server.counts.requests; });
  begin(Counter, "server_failures_total", "Requests that the server failed.");
  add_servers([](const Upstream& server) { return server.counts.failures; });
  return prometheus::TextSerializer().Serialize(families);
}

}  // namespace baleen::router
