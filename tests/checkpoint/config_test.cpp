#include <cmath>

#include "checkpoint/checkpoints.h"
#include "checkpoint/failure.h"
#include "checkpoint/storage.h"

namespace baleen {
namespace {

using testing::ElementsAre;

// The published models' sizes, over the tiny configs of their layouts.
constexpr std::string_view kV2Lite = R"({
  "num_hidden_layers": 27, "hidden_size": 2048, "num_attention_heads": 16, "vocab_size": 102400,
  "intermediate_size": 10944, "moe_intermediate_size": 1408, "n_routed_experts": 64,
  "rope_scaling": {"type": "yarn", "factor": 40, "original_max_position_embeddings": 4096,
                   "mscale": 0.707, "mscale_all_dim": 0.707}})";
constexpr std::string_view kV3 = R"({
  "num_hidden_layers": 61, "first_k_dense_replace": 3, "hidden_size": 7168, "num_attention_heads": 128,
  "q_lora_rank": 1536, "vocab_size": 129280, "intermediate_size": 18432, "moe_intermediate_size": 2048,
  "n_routed_experts": 256,
  "rope_scaling": {"type": "yarn", "factor": 40, "original_max_position_embeddings": 4096,
                   "mscale": 1, "mscale_all_dim": 1}})";

// Tensors, parameters without the draft layer, and bytes.
std::array<int64_t, 3> totals(const ModelConfig& config) {
  std::array<int64_t, 3> sums = {};
  for (const TensorSpec& spec : tensor_table(config)) {
    if (!spec.draft) sums[1] += spec.elements();
    for (const FileTensor& tensor : file_tensors(spec, config.formats.naming)) {
      ++sums[0];
      sums[2] += tensor.bytes();
    }
  }
  return sums;
}

TEST(TensorTable, AddsUpToThePublishedCheckpoints) {
  EXPECT_THAT(totals(tiny_config("v2_lite", kV2Lite)), ElementsAre(5'291, 15'706'484'224, 31'412'968'448));
  EXPECT_THAT(totals(tiny_config("v3_fp8", kV3)), ElementsAre(91'991, 671'026'419'200, 688'574'839'360));
}

TEST(Config, GivesThePublishedSoftmaxScales) {
  EXPECT_NEAR(tiny_config("v2_lite", kV2Lite).softmax_scale, 0.11472, 1e-5);
  EXPECT_NEAR(tiny_config("v3_fp8", kV3).softmax_scale, 0.13523, 1e-5);
  EXPECT_EQ(tiny_config("v3_fp8", kV3).rotary.magnitude, 1);
}

TEST(Config, BlendsYarnFromPair10ToPair23) {
  const std::vector<float> frequencies = tiny_config("v3_fp8", kV3).rotary.frequencies;
  ASSERT_EQ(frequencies.size(), 32);
  for (int pair = 0; pair < 32; ++pair) {
    const double blend = std::clamp((pair - 10) / 13.0, 0.0, 1.0);
    EXPECT_NEAR(frequencies[pair] / std::pow(10000, -pair / 32.0), 1 - blend + blend / 40, 1e-6) << pair;
  }
}

TEST(Config, ReadsEverySpellingOfYarnAlike) {
  const auto frequencies = [](std::string_view overrides) {
    return tiny_config("llama", overrides).rotary.frequencies;
  };
  const auto expected = frequencies(
      R"({"rope_theta": 5e3, "rope_scaling": {"type": "yarn", "factor": 8, "original_max_position_embeddings": 512}})");
  EXPECT_NE(expected, frequencies(R"({"rope_theta": 5e3, "rope_scaling": null})"));
  for (
      const std::string_view spelling : {
          R"({"rope_theta": 5e3, "rope_scaling": {"rope_type": "yarn", "original_max_position_embeddings": 512}})",
          R"({"rope_theta": 5e3, "original_max_position_embeddings": 512.0,
               "rope_scaling": {"type": "yarn", "rope_type": "yarn", "factor": 8.0, "beta_fast": null}})",
          R"({"rope_theta": null, "rope_scaling": {}, "rope_parameters":
               {"rope_type": "yarn", "rope_theta": 5000, "factor": 8, "original_max_position_embeddings": 512}})",
          R"({"rope_theta": null, "rope_parameters": {"rope_type": "default", "rope_theta": 5000},
               "rope_scaling": {"type": "yarn", "factor": 8, "original_max_position_embeddings": 512}})",
      }) {
    EXPECT_EQ(frequencies(spelling), expected) << spelling;
  }
}

TEST(Config, GivesV3ItsRouterWhereTheKeysAreLeftOut) {
  const ModelConfig config = parse_config(
      R"({"model_type": "deepseek_v3", "vocab_size": 64, "hidden_size": 64, "num_hidden_layers": 4,
          "num_attention_heads": 1, "intermediate_size": 64, "moe_intermediate_size": 32,
          "n_routed_experts": 32, "num_experts_per_tok": 8})",
      "config.json");
  const RoutingRule& rule = config.moe.value().rule;
  EXPECT_EQ(rule.score, RoutingRule::Score::kSigmoid);
  EXPECT_EQ(rule.group_score, RoutingRule::GroupScore::kSumOfBestTwo);
  EXPECT_TRUE(config.moe->router_bias && rule.normalize);
  EXPECT_THAT((std::array{rule.groups, rule.kept_groups, config.dense_layers}), ElementsAre(8, 4, 3));
  EXPECT_EQ(rule.scale, 2.5);
}

TEST(Config, AcceptsWhatChangesNothing) {
  EXPECT_EQ(tiny_config("v2", R"({"topk_method": "greedy"})").moe->rule.groups, 1);
  EXPECT_FALSE(tiny_config("v3", R"({"num_hidden_layers": 1})").moe);
  EXPECT_EQ(tiny_config("v2_lite", R"({"n_shared_experts": null})").moe->shared_width, 0);
  EXPECT_NO_THROW(tiny_config("llama", R"({"sliding_window": 64, "use_sliding_window": false})"));
  EXPECT_TRUE(tiny_config("v3", R"({"quantization_config":
      {"quant_method": "fp8", "weight_block_size": [128, 128], "scale_fmt": "ue8m0"}})")
                  .formats.has(DType::kFp8));
}

TEST(Config, RefusesByNameWhatItCannotHonour) {
  const std::string fp8 = R"("quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128])";
  const std::vector<std::array<std::string, 3>> cases = {
      {"v3", R"("architectures": ["DeepseekV41ForCausalLM"])", "DeepseekV41ForCausalLM"},
      {"v3", R"("architectures": ["DeepseekV32ForCausalLM"])", "model_type is \"deepseek_v3\""},
      {"v3", R"("architectures": null, "model_type": "kimi_k3")", "Kimi-K3"},
      {"llama", R"("model_type": "mistral")", "model_type is \"mistral\""},
      {"v3", R"("index_topk": 2048)", "index_topk"},
      {"llama", R"("attention_bias": true)", "attention_bias"},
      {"llama", R"("mlp_bias": true)", "mlp_bias"},
      {"llama", R"("hidden_act": "gelu")", "hidden_act is \"gelu\""},
      {"llama", R"("sliding_window": 128)", "sliding_window"},
      {"llama", R"("layer_types": ["full_attention", "sliding_attention"])", "layer_types"},
      {"llama", R"("partial_rotary_factor": 0.5)", "partial_rotary_factor"},
      {"llama", R"("torch_dtype": "int8")", "torch_dtype"},
      {"llama", R"("rope_scaling": {"type": "dynamic", "factor": 2})", "rope_scaling.type is \"dynamic\""},
      {"llama", R"("rope_scaling": {"factor": 2})", "rope_scaling.factor"},
      {"llama", R"("rope_scaling": {"type": "linear"})", "rope_scaling.factor is missing"},
      {"llama", R"("rope_scaling": {"type": "yarn", "factor": 2, "attn_factor": 0.9})", "attn_factor"},
      {"v3", R"("rope_theta": 50000)", "another rope_theta"},
      {"v3", R"("rope_interleave": false)", "rope_interleave"},
      {"v3", R"("quantization_config": {"quant_method": "awq"})",
       "quantization_config.quant_method is \"awq\""},
      {"v3", R"("quantization_config": {"quant_method": "fp8"})", "weight_block_size is missing"},
      {"v3", R"("quantization_config": {"quant_method": "fp8", "weight_block_size": [64, 64]})", "[64,64]"},
      {"v3", fp8 + R"(, "fmt": "e5m2"})", "fmt"},
      {"v3", fp8 + R"(, "activation_scheme": "static"})", "activation_scheme"},
      {"granite", fp8 + "}", "quantization_config"},
      {"granite", R"("shared_intermediate_size": 64)", "shared_intermediate_size"},
      {"granite", R"("logits_scaling": 0)", "logits_scaling"},
      {"v3", R"("kv_lora_rank": 256)", "kv_lora_rank is 256; only 512"},
      {"v3", R"("hidden_size": 100)", "hidden_size is 100; it must be a multiple of 32"},
      {"v3", R"("moe_intermediate_size": 48)", "moe_intermediate_size"},
      {"v3", R"("q_lora_rank": 40)", "q_lora_rank"},
      {"v3", R"("num_attention_heads": 129)", "num_attention_heads"},
      {"v3", R"("n_routed_experts": 2048)", "n_routed_experts"},
      {"v3", R"("num_experts_per_tok": 17)", "num_experts_per_tok"},
      {"v3", R"("n_group": 5)", "n_group"},
      {"v3", R"("n_group": 32)", "two experts"},
      {"v3", R"("topk_group": 1)", "topk_group"},
      {"v3", R"("scoring_func": "sqrtsoftplus")", "scoring_func"},
      {"v3", R"("topk_method": "other")", "topk_method"},
      {"v3", R"("moe_layer_freq": 2)", "moe_layer_freq"},
      {"v2", R"("norm_topk_prob": true)", "norm_topk_prob"},
      {"llama", R"("head_dim": 96)", "head_dim"},
      {"llama", R"("num_attention_heads": 6)", "heads of 32 channels"},
      {"llama", R"("num_key_value_heads": 2)", "num_key_value_heads"},
      {"llama", R"("vocab_size": 20)", "vocab_size"},
      {"llama", R"("vocab_size": "512")", "vocab_size is \"512\""},
      {"llama", R"("vocab_size": 512.5)", "vocab_size"},
      {"llama", R"("num_hidden_layers": 4294967298)", "num_hidden_layers"},
      {"llama", R"("hidden_size": null)", "hidden_size is missing"},
      {"llama", R"("tie_word_embeddings": "no")", "tie_word_embeddings"},
      {"llama", R"("eos_token_id": ["a"])", "eos_token_id"},
  };
  for (const auto& [model, keys, message] : cases) {
    SCOPED_TRACE(keys);
    expect_error([&] { parse_config(tiny_config_json(model, "{" + keys + "}"), "some/config.json"); },
                 {"some/config.json", message});
  }
}

TEST(Config, NamesTheFileThatIsNotAConfig) {
  for (const auto& [text, message] : std::vector<std::array<std::string, 2>>{
           {"", "is empty"},
           {"{\n\"a\": 1,\n}", "line 3"},
           {"[]", "must be a JSON object"},
           {R"({"a": 1e999})", "not valid JSON"},
           {std::string(100'000, '['), "nested"},
           {"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
       }) {
    expect_error([&] { parse_config(text, "config.json"); }, {"config.json", message});
  }
}

TEST(Config, ReadsFilesAsWindowsSavesThem) {
  std::string crlf = "\xEF\xBB\xBF";
  std::string little = "\xFF\xFE";
  std::string big = "\xFE\xFF";
  for (const char c : tiny_config_json("llama", R"({"note": "[[{\"%"})")) {
    crlf += c == '\n' ? "\r\n" : std::string(1, c);
    const char high = c == '%' ? '\x4E' : '\0';  // makes a Han character of it
    little += {c, high};
    big += {high, c};
  }
  for (const std::string& text : {crlf, little, big})
    EXPECT_EQ(parse_config(text, "config.json").dense_width, 352);
}

TEST(Config, TakesOverrides) {
  const std::string json = tiny_config_json("v3");
  const ModelConfig config =
      parse_config(json, "config.json", R"({"num_hidden_layers": 2, "torch_dtype": "float16"})");
  EXPECT_THAT((std::array{config.layers, config.cut_layers, config.draft_layers}), ElementsAre(2, 1, 1));
  EXPECT_EQ(config.dtype, DType::kF16);
  expect_error([&] { parse_config(json, "config.json", "4"); }, {"override must be a JSON object"});
  expect_error([&] { parse_config(json, "config.json", R"({"hidden_size": 1})"); },
               {"overrides", "hidden_size"});
}

TEST(Config, MergesTheGenerationConfig) {
  const TemporaryFolder folder;
  expect_error([&] { load_config(folder.path()); }, {"config.json", "No such file"});
  write_file(folder.path() / "config.json", tiny_config_json("llama"));
  EXPECT_THAT(load_config(folder.path()).end_tokens, ElementsAre(1));
  EXPECT_FALSE(load_config(folder.path()).sampling.temperature);

  const std::filesystem::path generation = folder.path() / "generation_config.json";
  write_file(generation, R"({"eos_token_id": [7, 1, 9000], "temperature": 0.5, "top_p": 0.75, "top_k": -1,
                             "min_p": null, "repetition_penalty": 1.25, "max_new_tokens": 99})");
  ModelConfig config = load_config(folder.path());
  EXPECT_THAT(config.end_tokens, ElementsAre(1, 7));
  EXPECT_THAT(config.sampling, testing::FieldsAre(0.5F, 0, 0.75F, std::nullopt, 1.25F, 99));
  merge_generation_config(config, R"({"top_k": 4})", "an override");
  EXPECT_THAT(config.sampling, testing::FieldsAre(0.5F, 4, 0.75F, std::nullopt, 1.25F, 99));

  write_file(generation, R"({"top_p": 3})");
  expect_error([&] { load_config(folder.path()); }, {"generation_config.json", "top_p is 3"});
}

}  // namespace
}  // namespace baleen
