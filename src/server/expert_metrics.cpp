#include "server/expert_metrics.h"

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include "request/experts.h"

namespace baleen {
namespace {

using prometheus::ClientMetric;
using prometheus::MetricFamily;
using prometheus::MetricType;

// SGLang's heat map: each row counts as an observation whose value is the rank that served it.
ClientMetric::Histogram over_ranks(std::span<const int64_t> rows) {
  ClientMetric::Histogram histogram;
  for (size_t rank = 0; rank < rows.size(); ++rank) {
    histogram.sample_count += rows[rank];
    histogram.sample_sum += static_cast<double>(rank) * static_cast<double>(rows[rank]);
    histogram.bucket.push_back({histogram.sample_count, static_cast<double>(rank)});
  }
  return histogram;
}

}  // namespace

std::string scrape_experts(const ServedModel& model) {
  const ExpertService* service = model.service.experts();
  if (service == nullptr) return {};
  const ExpertStats stats = service->stats();
  const ClientMetric::Label name{"model_name", model.names.front()};

  std::vector<MetricFamily> families;
  const auto gauge = [&](const char* series, const char* help, double value) {
    families.push_back({series, help, MetricType::Gauge, {{.label = {name}, .gauge = {value}}}});
  };
  const auto counter = [&](const char* series, const char* help, int64_t total) {
    families.push_back(
        {series, help, MetricType::Counter, {{.label = {name}, .counter = {static_cast<double>(total)}}}});
  };
  gauge("sglang:eplb_balancedness", "The ranks' mean load over the busiest's, lately.", stats.balancedness);
  gauge("baleen:eplb_moving", "Whether experts are moving.", stats.moving ? 1 : 0);
  counter("baleen:eplb_rebalances_total", "Rebalances that have ended.", stats.rebalances);
  counter("baleen:eplb_skipped_rebalances_total", "Rebalances not worth their copies.", stats.skipped);
  counter("baleen:eplb_moved_experts_total", "Experts copied between ranks.", stats.moved_experts);
  counter("baleen:eplb_moved_bytes_total", "Bytes of experts copied between ranks.", stats.moved_bytes);

  MetricFamily by_layer{"sglang:eplb_gpu_physical_count",
                        "Rows that experts have served, in a bucket for each rank.", MetricType::Histogram};
  std::vector<ClientMetric> ranks;
  for (int rank = 0; rank < stats.rows.width; ++rank)
    ranks.push_back({.label = {name, {"rank", std::to_string(rank)}}});
  for (int layer = model.experts.first_layer; layer < stats.rows.layers; ++layer) {
    by_layer.metric.push_back(
        {.label = {name, {"layer", std::to_string(layer)}}, .histogram = over_ranks(stats.rows[layer])});
    for (int rank = 0; rank < stats.rows.width; ++rank)
      ranks[rank].counter.value += static_cast<double>(stats.rows[layer][rank]);
  }
  families.push_back(std::move(by_layer));
  families.push_back({"baleen:expert_rows_total", "Rows that a rank's experts have served, in all layers.",
                      MetricType::Counter, std::move(ranks)});
  return prometheus::TextSerializer().Serialize(families);
}

}  // namespace baleen
