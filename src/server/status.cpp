#include "server/status.h"

#include <fmt/chrono.h>

#include <chrono>

#include "server/job_fields.h"
#include "server/json_writer.h"

namespace baleen {
namespace {

constexpr std::string_view kVersion = BALEEN_VERSION;

int64_t pool_tokens(const ServiceInfo& info) { return int64_t{info.page_count} * info.page_size; }

std::string numerics(const ServedModel& model) {
  return model.service.info().numerics + (model.fingerprint.empty() ? "" : "/") + model.fingerprint;
}

std::string_view hand_off_mode(const ServiceInfo& info) {
  if (info.takes_offers) return info.takes_claims ? "both" : "prefill";
  return info.takes_claims ? "decode" : "null";
}

std::optional<int> bootstrap_port(const ServiceInfo& info) {
  return info.takes_offers ? std::optional(info.hand_off_port) : std::nullopt;
}

JsonWriter& write_model(JsonWriter& out, const ServedModel& model, std::string_view name, int64_t created) {
  out.begin_object().field("id", name).field("object", "model").field("created", created);
  out.field("owned_by", "baleen").field("root", model.path).field("parent", nullptr);
  return out.field("max_model_len", model.service.info().max_model_len).end_object();
}

JsonWriter begin_with_names(const ServedModel& model) {
  JsonWriter out;
  out.begin_object().field("model_path", model.path).field("tokenizer_path", model.path);
  out.field("served_model_name", model.names.front());
  return out;
}

}  // namespace

std::string model_list(const ServedModel& model, int64_t created) {
  JsonWriter out;
  out.begin_object().field("object", "list").key("data").begin_array();
  for (const std::string& name : model.names) write_model(out, model, name, created);
  return out.end_array().end_object().take();
}

std::string model_entry(const ServedModel& model, std::string_view name, int64_t created) {
  check_model_name(name, model);
  JsonWriter out;
  return write_model(out, model, name, created).take();
}

std::string version_info(const ServedModel& model) {
  const ServiceInfo& info = model.service.info();
  JsonWriter out;
  out.begin_object().field("version", kVersion).field("numerics", numerics(model));
  out.key("disaggregation").begin_object().field("mode", hand_off_mode(info));
  return out.field("bootstrap_port", bootstrap_port(info)).end_object().end_object().take();
}

std::string model_info(const ServedModel& model) {
  JsonWriter out = begin_with_names(model);
  out.field("is_generation", true).field("has_image_understanding", false);
  return out.field("has_audio_understanding", false).end_object().take();
}

std::string server_info(const ServedModel& model) {
  const ServiceInfo& info = model.service.info();
  JsonWriter out = begin_with_names(model);
  out.field("version", kVersion).field("numerics", numerics(model)).field("status", "ready");
  out.field("context_length", info.max_model_len).field("max_req_input_len", info.max_model_len - 1);
  out.field("max_total_num_tokens", pool_tokens(info)).field("page_size", info.page_size);
  out.field("max_running_requests", info.max_running * info.groups)
      .field("max_queued_requests", info.max_waiting);
  out.field("disable_radix_cache", !info.prefix_caching).field("skip_tokenizer_init", !model.tokenizer);
  // As SGLang counts them under DP attention.
  const Layout& layout = model.layout;
  out.field("tp_size", layout.attention_ranks())
      .field("dp_size", layout.groups)
      .field("ep_size", layout.blocks());
  out.field("enable_dp_attention", layout.groups > 1).field("nnodes", layout.nodes);
  out.field("enable_two_batch_overlap", model.dual_batch).field("exchange_mode", model.exchange);
  out.field("disaggregation_mode", hand_off_mode(info));
  out.field("disaggregation_bootstrap_port", bootstrap_port(info)).key("internal_states").begin_array();
  for (int group = 0; group < layout.groups; ++group) {
    out.begin_object().field("effective_max_running_requests_per_dp", info.max_running).end_object();
  }
  return out.end_array().end_object().take();
}

std::string load_report(const ServedModel& model, std::span<const Load> loads) {
  const ServiceInfo& info = model.service.info();
  const auto now = std::chrono::floor<std::chrono::microseconds>(std::chrono::system_clock::now());
  JsonWriter out;
  out.begin_object().field("timestamp", fmt::format("{:%FT%T}+00:00", now)).field("version", kVersion);
  out.key("loads").begin_array();
  for (size_t group = 0; group < loads.size(); ++group) {
    const Load& load = loads[group];
    out.begin_object().field("dp_rank", group);
    out.field("num_running_reqs", load.running).field("num_waiting_reqs", load.waiting);
    out.field("num_used_tokens", load.used_tokens).field("max_total_num_tokens", pool_tokens(info));
    out.field("token_usage", load.pool_usage).field("gen_throughput", load.tokens_per_second);
    out.field("cache_hit_rate", load.hit_rate).field("max_running_requests", info.max_running).end_object();
  }
  return out.end_array().end_object().take();
}

}  // namespace baleen
