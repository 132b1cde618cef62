#include "server/hand_off_metrics.h"

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

namespace baleen {

std::string scrape_hand_offs(const ServedModel& model) {
  using enum prometheus::MetricType;
  const ServiceInfo& info = model.service.info();
  if (!info.takes_offers && !info.takes_claims) return {};
  const ServiceStats stats = model.service.stats();

  std::vector<prometheus::MetricFamily> families;
  const auto add = [&](prometheus::MetricType type, auto count, const char* help,
                       std::initializer_list<std::string> names) {
    for (const std::string& name : names) {
      prometheus::MetricFamily& family = families.emplace_back(name, help, type);
      const char* label = name.starts_with("sglang:") ? "dp_rank" : "engine";
      for (size_t group = 0; group < stats.groups.size(); ++group) {
        const auto value = static_cast<double>(stats.groups[group].hand_offs.*count);
        family.metric.push_back(
            {.label = {{"model_name", model.names.front()}, {label, std::to_string(group)}},
             .counter = {value},
             .gauge = {value}});
      }
    }
  };
  add(Gauge, &HandOffStats::leased, "Prompts whose KV is kept for a decode server.",
      {"baleen:hand_off_leased", "sglang:num_prefill_inflight_queue_reqs"});
  add(Gauge, &HandOffStats::awaited, "Requests that wait for KV from a prefill server.",
      {"baleen:hand_off_awaited", "sglang:num_decode_transfer_queue_reqs"});
  add(Counter, &HandOffStats::given, "Prompts whose KV a decode server has taken.",
      {"baleen:hand_off_given_total"});
  add(Counter, &HandOffStats::expired, "Leases that ran out.",
      {"baleen:hand_off_expired_total", "vllm:nixl_num_kv_expired_reqs_total"});
  add(Counter, &HandOffStats::taken, "Prompts whose KV has come from a prefill server.",
      {"baleen:hand_off_taken_total"});
  add(Counter, &HandOffStats::failed, "Prompts whose KV could not be taken.",
      {"baleen:hand_off_failed_total", "vllm:nixl_num_failed_transfers_total",
       "sglang:num_transfer_failed_reqs_total"});
  add(Counter, &HandOffStats::taken_bytes, "Bytes of KV that have come from prefill servers.",
      {"baleen:hand_off_taken_bytes_total"});
  return prometheus::TextSerializer().Serialize(families);
}

}  // namespace baleen
