// Planned bytes are allocated bytes.

#include <gmock/gmock.h>

#include <atomic>
#include <deque>

#include "checkpoint/checkpoints.h"
#include "checkpoint/failure.h"
#include "checkpoint/stores.h"
#include "ops/arena.h"
#include "ops/forwarding_backend.h"
#include "reference/deployment.h"
#include "request/complete.h"
#include "support/backends.h"
#include "support/ranks.h"

namespace baleen::test {
namespace {

// All that a rank has ever asked for. Nothing is taken off, so a buffer that came and went would show.
struct Ledger {
  std::atomic<size_t> device_bytes = 0;
  std::atomic<size_t> host_bytes = 0;
  std::vector<size_t> buffers;  // on the device
};

class CountingBackend final : public ForwardingBackend {
 public:
  CountingBackend(std::unique_ptr<Backend> inner, Ledger& ledger)
      : ForwardingBackend(std::move(inner)), ledger_(ledger) {}

  Buffer allocate(size_t bytes) override {
    ledger_.device_bytes += ledger_.buffers.emplace_back(round_up(bytes, Arena::kAlignment));
    return inner_->allocate(bytes);
  }
  Buffer allocate_host(size_t bytes) override {
    (traits().host_memory ? ledger_.device_bytes : ledger_.host_bytes) += round_up(bytes, Arena::kAlignment);
    return inner_->allocate_host(bytes);
  }
  std::unique_ptr<PackedMatrix> pack_matrix(const WeightSource& source) override {
    return counted(inner_->pack_matrix(source));
  }
  std::unique_ptr<PackedMlps> pack_mlps(std::span<const MlpSource> sources) override {
    return counted(inner_->pack_mlps(sources));
  }
  std::unique_ptr<PackedLatent> pack_latent(const LatentShape& shape, const WeightSource& up) override {
    return counted(inner_->pack_latent(shape, up));
  }

 private:
  template <class Packed>
  std::unique_ptr<Packed> counted(std::unique_ptr<Packed> packed) {
    ledger_.device_bytes += packed_bytes(packed->shape);
    return packed;
  }

  Ledger& ledger_;
};

// The longest prompt, scored, beside every other seat's request with penalties.
std::vector<Request> fullest_load(const Plan& plan) {
  const Request small{.prompt = {4, 8}, .sampling = {.repetition_penalty = 1.1F}, .max_tokens = 3};
  std::vector<Request> requests(plan.steps.max_running * plan.steps.layout().groups, small);
  requests.back() = {
      .prompt = std::vector<TokenId>(plan.max_model_len - 1, 7), .max_tokens = 1, .prompt_logprobs = 1};
  return requests;
}

class Allocation : public BackendTest {
 protected:
  static void expect_as_planned(const ModelConfig& config, EngineOptions options) {
    options.max_model_len = 80;
    options.max_num_seqs = 3;
    options.max_num_batched_tokens = 48;
    options.kv_cache_tokens = 150;
    options.low_latency_rows = 4;
    std::deque<Ledger> ledgers;
    auto backends = open_ranks(GetParam(), options.layout.ranks());
    for (auto& backend : backends)
      backend = std::make_unique<CountingBackend>(std::move(backend), ledgers.emplace_back());
    const Deployment deployment(std::move(backends), config, *make_dummy_weights(config, 1), options);
    const Plan& plan = deployment.engine->plan();
    SCOPED_TRACE(describe_formats(config, plan.steps) + "; " + describe_layout(plan.steps));
    complete(*deployment.engine, fullest_load(plan));

    EXPECT_EQ(ledgers[plan.footprint.rank].device_bytes.load(), plan.allocated_bytes());
    std::vector<size_t> lines = {plan.footprint.workspace_bytes + plan.page_table_bytes(),
                                 plan.cache_bytes()};
    if (ledgers.size() > 1) lines.push_back(plan.footprint.exchange_bytes);
    for (const Ledger& ledger : ledgers) {
      EXPECT_LE(ledger.device_bytes.load(), plan.allocated_bytes());
      EXPECT_EQ(ledger.host_bytes.load(), plan.host_bytes());
      EXPECT_THAT(ledger.buffers, testing::IsSupersetOf(lines));
    }
  }

  static ModelConfig quantized(ModelConfig config, Scheme scheme) {
    impose_scheme(config, scheme);
    return config;
  }

  // Over 8 ranks these experts have slices of two widths or more in every format.
  const ModelConfig uneven_ = tiny_config("v3_wide", R"({
    "num_hidden_layers": 2, "n_routed_experts": 6, "n_group": 1, "topk_group": 1, "num_experts_per_tok": 2,
    "moe_intermediate_size": 2880, "intermediate_size": 160, "vocab_size": 500})");
};

TEST_P(Allocation, OfEachArchitecture) {
  for (const std::string_view name : kTinyModels) expect_as_planned(tiny_config(name), {});
  for (const char* name : {"v3", "v32", "v4"}) {
    ModelConfig drafting = tiny_config(name);
    ask_for_drafts(drafting, 2);
    expect_as_planned(drafting, {.fp8_cache = true, .layout = {.group_size = 2}});
  }
  expect_as_planned(tiny_config("llama"), {.page_size = 7, .fp8_cache = true, .layout = {.group_size = 3}});
  expect_as_planned(tiny_config("granite"), {.layout = {.group_size = 4, .expert_slices = 2}});
}

TEST_P(Allocation, OfEachFormatCutUnevenly) {
  const Layout sliced{.group_size = 8, .expert_slices = 8};
  expect_as_planned(uneven_, {.layout = sliced});
  for (const Scheme scheme : {Scheme::kFp8, Scheme::kW8a8Int8, Scheme::kMxfp4, Scheme::kCompressedTensors}) {
    expect_as_planned(quantized(uneven_, scheme), {.page_size = 1});
    expect_as_planned(quantized(uneven_, scheme), {.fp8_cache = true, .layout = sliced});
  }
}

TEST_P(Allocation, OfEachKindOfExchange) {
  const ModelConfig config = quantized(uneven_, Scheme::kFp8);
  expect_as_planned(config, {.layout = {.groups = 4}, .exchange_mode = ExchangeMode::kLowLatency});
  expect_as_planned(config,
                    {.layout = {.groups = 2, .group_size = 2, .expert_slices = 2}, .dual_batch = true});
  expect_as_planned(
      config, {.layout = {.groups = 2, .expert_slices = 2}, .exchange_mode = ExchangeMode::kHighThroughput});
}

TEST_P(Allocation, OfRedundantExpertsTheirStagingAndTheRecorder) {
  const ModelConfig config = quantized(uneven_, Scheme::kMxfp4);
  expect_as_planned(config, {.experts = {.recorder = RecorderMode::kStat}});
  expect_as_planned(
      config,
      {.layout = {.groups = 8, .expert_slices = 4},
       .experts = {.redundant = 4, .rebalancing = RebalanceOptions{}, .recorder = RecorderMode::kPerPass}});
}

TEST_P(Allocation, BeyondThePlanStopsTheStart) {
  const auto weights = make_dummy_weights(uneven_, 1);
  const Plan sound = make_plan(backend(), uneven_, *weights, {.max_num_seqs = 2, .kv_cache_tokens = 64});
  const auto expect_stop = [&](const char* what, void (*shrink)(Footprint&)) {
    Plan plan = sound;
    shrink(plan.footprint);
    expect_error([&] { start_engine(backend(), uneven_, *weights, plan); }, {what, "were planned"});
  };
  expect_stop("the weights", [](Footprint& planned) { --planned.weights[WeightKind::kOther]; });
  expect_stop("the workspace", [](Footprint& planned) { --planned.workspace_bytes; });
  expect_stop("the KV pool", [](Footprint& planned) { planned.pool.pop_back(); });
}

BALEEN_ON_TUNED_BACKENDS(Allocation);

}  // namespace
}  // namespace baleen::test
