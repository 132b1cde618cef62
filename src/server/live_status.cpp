#include "server/live_status.h"

#include "request/experts.h"
#include "server/json_writer.h"

namespace baleen {
namespace {

void write_groups(JsonWriter& out, const ServiceInfo& info, std::span<const Load> loads) {
  out.key("groups").begin_array();
  for (const Load& load : loads) {
    out.begin_object().field("running", load.running).field("waiting", load.waiting);
    out.field("kv_used_tokens", load.used_tokens)
        .field("kv_tokens", int64_t{info.page_count} * info.page_size);
    out.field("prompt_tokens", load.prompt_tokens).field("generated_tokens", load.generated_tokens);
    out.field("first_tokens", load.first_tokens).field("first_token_seconds", load.first_token_seconds);
    out.field("later_token_seconds", load.later_token_seconds).end_object();
  }
  out.end_array();
}

// Ranks step together under a watchdog, so either all are well or the failure names the one that is not.
void write_ranks(JsonWriter& out, const Layout& layout, const ServiceStats& stats,
                 const ExpertStats& experts) {
  out.key("ranks").begin_array();
  for (int rank = 0; rank < layout.ranks(); ++rank) {
    const auto group = layout.attends(rank) ? std::optional(layout.group_of(rank)) : std::nullopt;
    const int running = group ? stats.groups.at(*group).running : stats.running;
    int64_t rows = 0;
    for (int layer = 0; layer < experts.rows.layers; ++layer) rows += experts.rows[layer][rank];
    out.begin_object().field("node", layout.node_of(rank)).field("group", group);
    out.field("state", stats.failure ? "stopped" : running > 0 ? "busy" : "idle");
    out.field("expert_rows", experts.rows.layers > 0 ? std::optional(rows) : std::nullopt).end_object();
  }
  out.end_array();
}

void write_memory(JsonWriter& out, const ServedMemory& memory) {
  out.key("memory").begin_object().key("parts").begin_array();
  for (const auto& [name, bytes] : memory.parts) {
    if (bytes > 0) out.begin_object().field("name", name).field("bytes", bytes).end_object();
  }
  out.end_array()
      .field("allowed_bytes", memory.allowed_bytes)
      .field("device_bytes", memory.device_bytes)
      .end_object();
}

void write_experts(JsonWriter& out, int first_layer, const ExpertStats& experts) {
  out.begin_object().field("first_layer", first_layer).field("balancedness", experts.balancedness);
  out.key("picks").begin_array();
  for (int layer = first_layer; layer < experts.picks.layers; ++layer) {
    out.begin_array();
    for (const int64_t count : experts.picks[layer]) out.value(count);
    out.end_array();
  }
  out.end_array().end_object();
}

}  // namespace

std::string live_status(const ServedModel& model, std::span<const Load> loads) {
  const ServiceStats stats = model.service.stats();
  const ExpertService* counter = model.service.experts();
  const ExpertStats experts = counter != nullptr ? counter->stats() : ExpertStats{};
  const bool chats = model.prompt_encoder != nullptr && !model.prompt_encoder->source().empty();
  JsonWriter out;
  out.begin_object().field("model", model.names.front()).field("summary", model.summary);
  out.field("input", chats                        ? "chat"
                     : model.tokenizer != nullptr ? "text"
                                                  : "tokens")
      .field("failure", stats.failure);
  write_groups(out, model.service.info(), loads);
  write_ranks(out, model.layout, stats, experts);
  write_memory(out, model.memory);
  if (counter != nullptr) write_experts(out.key("experts"), model.experts.first_layer, experts);
  return out.end_object().take();
}

}  // namespace baleen
