// The published models, from their configs alone.

#include <gmock/gmock.h>

#include <map>

#include "backend/cuda/sizes/sizing.h"
#include "checkpoint/storage.h"
#include "core/units.h"
#include "engine/planner.h"

namespace baleen {
namespace {

using testing::ElementsAre;

constexpr std::string_view kGptOss = R"({
  "model_type": "gpt_oss", "quantization_config": {"quant_method": "mxfp4"}, "vocab_size": 201088,
  "hidden_size": 2880, "num_hidden_layers": 36, "num_attention_heads": 64, "num_key_value_heads": 8,
  "head_dim": 64, "attention_bias": true, "sliding_window": 128, "max_position_embeddings": 131072,
  "intermediate_size": 2880, "num_local_experts": 128, "num_experts_per_tok": 4, "swiglu_limit": 7})";

constexpr std::string_view kKimiK25 = R"({"model_type": "kimi_k25", "text_config": {
  "model_type": "kimi_k2", "vocab_size": 163840, "hidden_size": 7168, "num_hidden_layers": 61,
  "num_attention_heads": 64, "max_position_embeddings": 262144, "first_k_dense_replace": 1,
  "intermediate_size": 18432, "moe_intermediate_size": 2048, "n_routed_experts": 384,
  "num_experts_per_tok": 8, "n_group": 1,
  "quantization_config": {
    "quant_method": "compressed-tensors", "format": "pack-quantized",
    "config_groups": {"group_0": {"targets": ["Linear"], "weights":
      {"type": "int", "num_bits": 4, "strategy": "group", "group_size": 32, "symmetric": true}}},
    "ignore": ["lm_head", "re:.*self_attn.*", "re:.*shared_experts.*",
               "re:.*mlp\\.(gate|up|gate_up|down)_proj.*"]}}})";

const std::map<std::string, ModelConfig>& published() {
  static const std::map<std::string, ModelConfig> kModels = {
      {"V2-Lite", load_config("bench/deepseek-v2-lite")},
      {"V3", load_config("bench/deepseek-v3")},
      {"V3.2", load_config("bench/deepseek-v3", R"({
         "model_type": "deepseek_v32", "architectures": ["DeepseekV32ForCausalLM"], "index_topk": 2048,
         "num_nextn_predict_layers": 1})")},
      {"K2", load_config("bench/deepseek-v3", R"({
         "model_type": "kimi_k2", "vocab_size": 163840, "num_attention_heads": 64, "first_k_dense_replace": 1,
         "n_routed_experts": 384, "n_group": 1, "topk_group": 1, "num_nextn_predict_layers": 0})")},
      {"K2.5", parse_config(kKimiK25, "K2.5")},
      {"V4-Flash", load_config("bench/deepseek-v4-pro", R"({
         "hidden_size": 4096, "num_hidden_layers": 43, "num_attention_heads": 64, "q_lora_rank": 1024,
         "o_groups": 8, "index_topk": 512, "moe_intermediate_size": 2048, "n_routed_experts": 256,
         "compress_ratios": [0, 0, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128,
                             4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4]})")},
      {"V4-Pro", load_config("bench/deepseek-v4-pro")},
      {"gpt-oss-20b", parse_config(kGptOss, "20b", R"({"num_hidden_layers": 24, "num_local_experts": 32})")},
      {"gpt-oss-120b", parse_config(kGptOss, "120b")},
  };
  return kModels;
}

SharedDescription describe(const std::string& name) {
  return std::make_shared<ModelDescription>(describe_model(published().at(name)));
}

Plan plan_for(const std::string& name, const EngineOptions& options) {
  const cuda::Sizes<> gpu("a GPU");
  return Planner{describe(name), gpu, {192 * kGiB, 192 * kGiB}}.plan(options);
}

// Tensors, parameters without the draft layer, and bytes.
std::array<int64_t, 3> totals(const std::string& name) {
  const ModelConfig& config = published().at(name);
  std::array<int64_t, 3> sums = {};
  for (const TensorSpec& spec : tensor_table(config)) {
    if (!spec.draft && spec.role != TensorRole::kPickTable) sums[1] += spec.elements();
    for (const FileTensor& tensor : file_tensors(spec, config.formats.naming)) {
      ++sums[0];
      sums[2] += tensor.bytes();
    }
  }
  return sums;
}

TEST(Published, TensorTablesAddUpToTheCheckpoints) {
  EXPECT_THAT(totals("V2-Lite"), ElementsAre(5'291, 15'706'484'224, 31'412'968'448));
  EXPECT_THAT(totals("V3"), ElementsAre(91'991, 671'026'419'200, 688'574'839'360));
  EXPECT_THAT(totals("V3.2"), ElementsAre(92'425, 671'877'944'064, 689'471'107'200));
  // Each layer of K2's files also has 56 rotary frequencies that nothing reads.
  EXPECT_THAT(totals("K2"), ElementsAre(139'644 - 61, 1'026'408'232'448, 1'029'173'256'720 - 61 * 56 * 2));
  EXPECT_EQ(totals("K2.5")[1], 1'026'408'232'448);
  EXPECT_THAT(totals("V4-Flash"), ElementsAre(69'187, 284'332'240'471, 159'609'485'896));
  EXPECT_THAT(totals("V4-Pro"), ElementsAre(145'116, 1'572'997'201'763, 864'704'792'696));
  EXPECT_THAT(totals("gpt-oss-20b"), ElementsAre(459, 20'914'757'184, 13'761'264'768));
  EXPECT_THAT(totals("gpt-oss-120b"), ElementsAre(687, 116'829'156'672, 65'248'815'744));
}

TEST(Published, EachFitsEightGpusAtItsFullContext) {
  for (const auto& [name, config] : published()) {
    for (const Layout& layout : {Layout{.group_size = 8, .expert_slices = 8}, Layout{.groups = 8}}) {
      const Plan plan = plan_for(name, {.layout = layout});
      EXPECT_TRUE(plan.fits()) << name << ": " << plan.shortfall;
      EXPECT_EQ(plan.max_model_len, config.max_positions) << name;
    }
  }
}

TEST(Published, V4ProHasNoPadding) {
  using enum WeightKind;
  const WeightBytes weights =
      plan_for("V4-Pro", {.layout = {.group_size = 8, .expert_slices = 8}}).footprint.weights;
  EXPECT_EQ(weights[kRoutedExperts], size_t{61} * 384 * 3 * 7168 * 384 * 17 / 32);
  for (const auto& [kind, gib] : {std::pair{kSlicedAttention, 2.03},
                                  {kSharedExperts, 0.47},
                                  {kVocabulary, 0.43},
                                  {kCompressors, 1.25},
                                  {kWholeAttention, 0.83},
                                  {kOther, 0.64},
                                  {kIndexers, 0.58}}) {
    EXPECT_NEAR(static_cast<double>(weights[kind]) / kGiB, gib, 0.01) << name_of(kind);
  }
  EXPECT_NEAR(static_cast<double>(weights.total()) / kGiB, 101.94, 0.01);
}

TEST(Published, GptOssIsCutAtGroupsOf32) {
  const SharedDescription model = describe("gpt-oss-120b");
  const TensorSpec& down = *std::ranges::find(model->weights, Packing::kMlpOutput, &TensorSpec::packing);
  std::vector<int> widths;
  for (int rank = 0, next = 0; rank < 8; ++rank, next += widths.back()) {
    const Range own = Share(model, {.group_size = 8, .expert_slices = 8}, rank).cols(down);
    EXPECT_EQ(own.first, next);
    widths.push_back(own.count);
  }
  EXPECT_THAT(widths, ElementsAre(384, 384, 352, 352, 352, 352, 352, 352));
}

// Of the pool, which leaves out windows.
TEST(Published, CachesTakeWhatTheirLayersKeep) {
  const auto token_bytes = [](const std::string& name, bool fp8) {
    const Footprint footprint = plan_for(name, {.fp8_cache = fp8, .layout = {.group_size = 8}}).footprint;
    return (footprint.cache_bytes(1 << 20) - footprint.cache_bytes(0)) >> 20;
  };
  EXPECT_EQ(token_bytes("V3", false), 61 * 576 * 2);
  EXPECT_EQ(token_bytes("V3", true), 61 * (576 + 16));
  EXPECT_EQ(token_bytes("V3.2", false), 61 * (576 + 128) * 2);
  EXPECT_EQ(token_bytes("V4-Pro", false), (30 * (512 + 128) / 4 + 31 * 512 / 128) * 2);
  EXPECT_EQ(token_bytes("gpt-oss-120b", false), 18 * 2 * 64 * 2);
}

TEST(Published, OnlyV3sPageTablesGrowWithTheContext) {
  for (const int page_size : {1, 16}) {
    const auto at = [&](int context) {
      return plan_for("V3", {.max_model_len = context, .page_size = page_size, .layout = {.group_size = 8}});
    };
    const auto rest = [](const Plan& plan) {
      return plan.total_bytes() - plan.weights_bytes() - plan.cache_bytes();
    };
    const size_t growth = rest(at(163840)) - rest(at(4096));
    EXPECT_EQ(growth, size_t{4} * 256 * (163840 - 4096) / page_size);
    EXPECT_LT(growth, kGiB);
  }
}

}  // namespace
}  // namespace baleen
