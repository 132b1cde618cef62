// What each rank holds of a model.

#include <map>
#include <mutex>

#include "checkpoint/checkpoints.h"
#include "checkpoint/failure.h"
#include "checkpoint/stores.h"
#include "checkpoint/tensor_table.h"
#include "model/model.h"
#include "ops/forwarding_backend.h"
#include "ops/forwarding_stream.h"
#include "reference/deployment.h"
#include "request/complete.h"
#include "support/backends.h"
#include "support/ranks.h"

namespace baleen::test {
namespace {

// Adds up the bytes that are read of each tensor.
class CountingStore final : public WeightStore {
 public:
  explicit CountingStore(const WeightStore& inner) : inner_(inner) {}

  WeightSource open(const std::string& name) const override {
    const WeightSource whole = inner_.open(name);
    WeightSource source = whole;
    source.read_rows = [this, name, whole](int first_row, int rows, void* out) {
      count(name, rows * whole.shape.row_bytes());
      whole.read_rows(first_row, rows, out);
    };
    source.read_cols = [this, name, whole](int first_row, int rows, int first_col, int cols, void* out) {
      count(name, stored_bytes(whole.shape.dtype, cols) * rows);
      whole.read_cols(first_row, rows, first_col, cols, out);
    };
    return source;
  }

  size_t bytes(const std::string& name) const { return bytes_[name]; }

 private:
  void count(const std::string& name, size_t bytes) const {
    const std::lock_guard lock(mutex_);
    bytes_[name] += bytes;
  }

  const WeightStore& inner_;
  mutable std::mutex mutex_;
  mutable std::map<std::string, size_t> bytes_;
};

// The share of a tensor that a rank needs, in a model whose sizes all divide evenly.
double share_of(const std::string& name, const ModelConfig& config, const Layout& layout, int rank) {
  const auto has = [&](std::string_view part) { return name.find(part) != std::string::npos; };
  if (has("norm") || has("_a_proj") || has(".gate.") || has(".router.")) return 1;
  if (has("put_linear")) return 1.0 / layout.ranks();
  if (has(".experts.")) {
    const int expert = std::stoi(name.substr(name.find(".experts.") + 9));
    return expert * layout.blocks() / config.moe->rule.experts == layout.block_of(rank)
               ? 1.0 / layout.expert_slices
               : 0;
  }
  if (has(".k_proj") || has(".v_proj"))
    return 1.0 / std::min(layout.group_size, std::get<GroupedConfig>(config.attention).kv_heads);
  return 1.0 / layout.group_size;
}

void expect_shares(std::string_view model, std::string_view overrides, const Layout& layout) {
  const TemporaryFolder folder;
  write_checkpoint(folder.path(), tiny_config_json(model, overrides), 1);
  const ModelConfig config = load_config(folder.path());
  const auto files = open_safetensors(folder.path(), config);
  const auto backend = make_backend("reference");
  const StepPlan steps = plan_steps({.layout = layout}, config, backend->traits());
  const auto description = std::make_shared<ModelDescription>(describe_model(config, *files));
  for (int rank = 0; rank < layout.ranks(); ++rank) {
    const CountingStore store(*files);
    load_model(*backend, store, Share(description, steps.layout(), rank), steps,
               first_placement({}, steps.experts));
    for (const TensorSpec& tensor : tensor_table(config)) {
      const auto whole = static_cast<double>(stored_bytes(tensor.dtype, tensor.elements()));
      ASSERT_EQ(store.bytes(tensor.name), whole * share_of(tensor.name, config, layout, rank))
          << tensor.name << " on rank " << rank;
    }
  }
}

TEST(Shares, ARankReadsItsOwnAndNoMore) {
  expect_shares("v3_wide_fp8",
                R"({"n_routed_experts": 32, "num_attention_heads": 2, "num_hidden_layers": 2})",
                {.groups = 4, .group_size = 2, .expert_slices = 2});
  expect_shares("v2_lite", R"({"intermediate_size": 256})", {.groups = 2, .group_size = 2});
  expect_shares("granite", R"({"vocab_size": 512})", {.group_size = 4, .expert_slices = 2});
}

// In the first placement table that is uploaded, which is the model's, each expert changes places with its
// neighbour. The probe's comes later, and stays right.
class MisplacingBackend final : public ForwardingBackend {
 public:
  MisplacingBackend(std::unique_ptr<Backend> inner, const std::vector<SlotId>& placement)
      : ForwardingBackend(std::move(inner)), right_(placement) {
    for (size_t i = 0; i < placement.size(); ++i) wrong_.push_back(placement[i ^ 1]);
  }

  std::unique_ptr<Stream> make_stream() override { return std::make_unique<MisplacingStream>(*this); }

 private:
  class MisplacingStream final : public ForwardingStream {
   public:
    explicit MisplacingStream(MisplacingBackend& backend)
        : ForwardingStream(backend.inner_->make_stream()), backend_(backend) {}

    void upload(void* to, const void* from, size_t bytes) override {
      const std::span all(static_cast<const std::byte*>(from), bytes);
      const auto table = std::ranges::find_end(all, std::as_bytes(std::span(backend_.right_)));
      inner_->upload(to, from, bytes);
      if (table.empty() || std::exchange(backend_.planted_, true)) return;
      inner_->upload(static_cast<std::byte*>(to) + (table.begin() - all.begin()), backend_.wrong_.data(),
                     table.size());
    }

   private:
    MisplacingBackend& backend_;
  };

  std::vector<SlotId> right_;
  std::vector<SlotId> wrong_;
  bool planted_ = false;
};

// Every rank has the same wrong table, so only what a rank has really loaded can give it away.
TEST(Shares, APlacementThatDisagreesWithTheWeightsIsAnError) {
  const ModelConfig config = tiny_config("v2");
  const EngineOptions options{.max_model_len = 16, .max_num_batched_tokens = 16, .layout = {.groups = 2}};
  auto backends = open_ranks("reference", 2);
  for (auto& backend : backends) {
    backend = std::make_unique<MisplacingBackend>(std::move(backend),
                                                  linear_placement(options.layout, config.moe->rule.experts));
  }
  const Deployment deployment(std::move(backends), config, *make_dummy_weights(config, 1), options);
  expect_error([&] { complete(*deployment.engine, {{.prompt = {5, 6, 7}, .max_tokens = 1}}); },
               {"got a misrouted row for expert", "in layer 1"});
}

}  // namespace
}  // namespace baleen::test
