// Quantized checkpoints: what a config declares, what the files hold, and what is refused.

#include "checkpoint/quantization.h"

#include "checkpoint/damaged.h"

namespace baleen {
namespace {

using namespace std::string_literals;

const std::string kExpert = "model.layers.1.mlp.experts.3.down_proj";
const std::string kOutput = "model.layers.0.self_attn.o_proj";

constexpr std::string_view kInt4 = R"("num_bits": 4, "strategy": "group", "group_size": 32)";
constexpr std::string_view kInt8 = R"("num_bits": 8, "strategy": "channel")";
constexpr std::string_view kByToken =
    R"(, "input_activations": {"num_bits": 8, "strategy": "token", "dynamic": true})";

// `group` and `scheme` are further keys, each after a comma.
std::string compressed(std::string_view format, std::string_view weights, std::string_view group = {},
                       std::string_view scheme = {}) {
  return fmt::format(R"({{"quantization_config": {{"quant_method": "compressed-tensors", "format": "{}",
                          "config_groups": {{"g": {{"targets": ["Linear"], "weights": {{{}}}{}}}}}{}}}}})",
                     format, weights, group, scheme);
}

std::string declared(std::string_view model, std::string_view overrides = {}) {
  return describe(tiny_config(model, overrides).formats);
}

std::vector<float> values_of(const Checkpoint& checkpoint, const std::string& module) {
  checkpoint.write();
  return read_as_floats(checkpoint.open()->open(module + ".weight"));
}

TEST(Quantization, IsReadFromTheConfigForEachKindOfProjection) {
  EXPECT_EQ(declared("v3"), "bf16");
  EXPECT_EQ(declared("v3_int8"), "int8");
  EXPECT_EQ(declared("v3_int4"), "bf16 with int4 routed experts");
  EXPECT_EQ(declared("v3_mxfp4"), "fp8 with mxfp4 routed experts");
  EXPECT_EQ(declared("v3_mxfp4", R"({"expert_dtype": "fp8"})"), "fp8");
  EXPECT_EQ(declared("v3_situ"), "mxfp4");
  EXPECT_EQ(declared("v3", compressed("int-quantized", kInt8, kByToken)), "int8");
  EXPECT_EQ(declared("llama", compressed("pack-quantized", kInt4, {}, R"(, "ignore": ["re:.*self_attn"])")),
            "bf16 with int4 dense MLPs and int4 shared experts and int4 routed experts");
}

TEST(Quantization, RefusesByNameASchemeThatItCannotHonour) {
  const auto int4_with = [](std::string_view weights) {
    return compressed("pack-quantized", fmt::format("{}, {}", kInt4, weights));
  };
  const std::vector<std::array<std::string, 2>> cases = {
      {compressed("nvfp4-pack-quantized", kInt4), "format is \"nvfp4-pack-quantized\""},
      {compressed("pack-quantized", kInt8), "num_bits is 8"},
      {compressed("pack-quantized", R"("num_bits": 4, "strategy": "group", "group_size": 128)"),
       "group_size is 128"},
      {compressed("pack-quantized", R"("num_bits": 4, "strategy": "channel")"), "strategy"},
      {int4_with(R"("symmetric": false)"), "zero points"},
      {int4_with(R"("actorder": "group")"), "actorder"},
      {int4_with(R"("type": "float")"), "type"},
      {compressed("pack-quantized", kInt4, kByToken), "input_activations"},
      {compressed("pack-quantized", kInt4, R"(, "output_activations": {})"), "output_activations"},
      {compressed("int-quantized", kInt8), "input_activations"},
      {compressed("int-quantized", kInt8, R"(, "input_activations": {"num_bits": 8, "strategy": "token"})"),
       "stored activation scales"},
      {compressed("pack-quantized", kInt4, {}, R"(, "sparsity_config": {"format": "sparse-24-bitmask"})"),
       "sparsity_config"},
      {compressed("pack-quantized", kInt4, {}, R"(, "ignore": ["re:(self_attn"])"), "regular expression"},
      {compressed("pack-quantized", kInt4, {}, R"(, "ignore": ["re:(.*)*(.*)*(.*)*\\d{9}"])"), "too long"},
      {R"({"quantization_config": {"quant_method": "compressed-tensors"}})", "config_groups"},
      {R"({"expert_dtype": "fp4"})", "expert_dtype"},
      {R"({"hidden_act": "situ"})", "activation_situ_beta"},
  };
  for (const auto& [overrides, part] : cases) expect_error([&] { tiny_config("v3", overrides); }, {part});
  expect_error([] { tiny_config("llama", R"({"swiglu_limit": 7})"); }, {"swiglu_limit"});
}

TEST(Quantization, UnpacksTheLowNibbleFirst) {
  const auto first_four = [](std::string_view model, const std::string& values, const std::string& scales,
                             const std::string& four) {
    Checkpoint checkpoint(model);
    checkpoint.tensor(kExpert + values).bytes.replace(0, 2, "\xF1\x87");
    checkpoint.tensor(kExpert + scales).bytes.replace(0, four.size(), four);
    std::vector<float> weight = values_of(checkpoint, kExpert);
    weight.resize(4);
    return weight;
  };
  EXPECT_THAT(first_four("v3_int4", ".weight_packed", ".weight_scale", "\x80\x40"),
              testing::ElementsAre(-28, 28, -4, 0));
  EXPECT_THAT(first_four("v3_mxfp4", ".weight", ".scale", "\x81"), testing::ElementsAre(2, -24, 24, 0));
  EXPECT_THAT(first_four("v3_situ", ".weight_packed", ".weight_scale", "\x81"),
              testing::ElementsAre(2, -24, 24, 0));
}

TEST(Quantization, DetectsInt8ThatTheConfigDoesNotDeclare) {
  Checkpoint checkpoint("v3_int8");
  const std::vector<float> expected = values_of(checkpoint, kOutput);
  // The second is what a conversion keeps of its FP8 original.
  for (const std::string_view scheme :
       {"null", R"({"quant_method": "fp8", "weight_block_size": [128, 128]})"}) {
    checkpoint.config = tiny_config("v3_int8", fmt::format(R"({{"quantization_config": {}}})", scheme));
    EXPECT_EQ(describe(stored_formats(*checkpoint.open(), checkpoint.config)), "int8");
    EXPECT_EQ(values_of(checkpoint, kOutput), expected);
  }
}

TEST(Quantization, TakesAShapeOf32Or64Bits) {
  Checkpoint checkpoint("v3_int4");
  const std::vector<float> expected = values_of(checkpoint, kExpert);
  RawTensor& shape = checkpoint.tensor(kExpert + ".weight_shape");
  shape.dtype = "I64";
  shape.bytes.insert(4, 4, '\0').append(4, '\0');
  EXPECT_EQ(values_of(checkpoint, kExpert), expected);
}

TEST(Quantization, WidensInt8ToTheNearestBf16) {
  const Checkpoint checkpoint("v3_int8");
  std::vector<float> expected = values_of(checkpoint, kOutput);
  for (float& value : expected) value = from_bf16(to_bf16(value));
  const auto widened = widened_to_bf16(checkpoint.open(), DType::kInt8);
  EXPECT_EQ(describe(stored_formats(*widened, checkpoint.config)), "bf16");
  EXPECT_EQ(read_as_floats(widened->open(kOutput + ".weight")), expected);
}

TEST(Quantization, NamesTheTensorThatDoesNotFitItsScheme) {
  struct Case {
    std::string_view model;
    std::string suffix;
    std::function<void(Checkpoint&, RawTensor&)> damage;
    std::string part;
  };
  const auto transpose = [](Checkpoint&, RawTensor& tensor) { std::ranges::reverse(tensor.shape); };
  const auto remove = [](Checkpoint& checkpoint, RawTensor& tensor) {
    checkpoint.remove(std::string(tensor.name));
  };
  const auto retype = [](const char* dtype) {
    return [dtype](Checkpoint&, RawTensor& tensor) { tensor.dtype = dtype; };
  };
  const std::vector<Case> cases = {
      {"v3_int8", ".weight_scale", transpose, "[192, 1]"},
      {"v3_int4", ".weight_scale", transpose, "[192, 3]"},
      {"v3_mxfp4", ".scale", transpose, "[192, 3]"},
      {"v3_situ", ".weight_packed", transpose, "[192, 48]"},
      {"v3_int8", ".weight_scale", remove, "lacks"},
      {"v3_int4", ".weight_shape", remove, "lacks"},
      {"v3_mxfp4", ".scale", remove, "lacks"},
      {"v3_int8", ".weight", retype("U8"), "no scheme"},
      {"v3_int8", ".weight", retype("F8_E5M2"), "no scheme"},
      {"v3_int4", ".weight_packed", retype("U32"), "no scheme"},
      {"v3_int8", ".weight_scale", retype("I32"), "scales of int8"},
      {"v3_int4", ".weight_scale", retype("I16"), "scales of int4"},
      {"v3_situ", ".weight_scale", retype("F8_E4M3"), "scales of mxfp4"},
      {"v3_int4", ".weight_shape", retype("F32"), "I32 or I64"},
      {"v3_int4", ".weight_shape", [](Checkpoint&, RawTensor& tensor) { tensor.bytes[4] = 90; }, "[192, 90]"},
  };
  for (const auto& [model, suffix, damage, part] : cases) {
    SCOPED_TRACE(fmt::format("{} {}", model, suffix));
    Checkpoint checkpoint(model);
    damage(checkpoint, checkpoint.tensor(kExpert + suffix));
    checkpoint.write_and_expect_refusal({kExpert + suffix, part});
  }
}

// Each would change the weight's values if it were passed over.
TEST(Quantization, RefusesZeroPointsPermutationsAndStoredActivationScales) {
  for (const std::string suffix : {".weight_zero_point", ".weight_g_idx", ".input_scale"}) {
    Checkpoint checkpoint("v3_int4");
    checkpoint.add_copy(kExpert + ".weight_scale", kExpert + suffix);
    checkpoint.write_and_expect_refusal({kExpert + suffix, "no place"});
  }
}

TEST(Quantization, PassesOverScalesForACache) {
  Checkpoint checkpoint("llama", compressed("pack-quantized", kInt4, {},
                                            R"(, "kv_cache_scheme": {"num_bits": 8, "type": "float"})"));
  const std::vector<float> expected = values_of(checkpoint, kOutput);
  for (const std::string name : {"k_scale", "v_proj.v_scale", "kv_scale"})
    checkpoint.tensors.push_back({"model.layers.0.self_attn." + name, "F32", {}, "\x00\x00\x80\x3E"s});
  EXPECT_EQ(values_of(checkpoint, kOutput), expected);
}

TEST(Quantization, RefusesPackedWeightsThatTheConfigDoesNotDeclare) {
  Checkpoint checkpoint("v3_int4");
  checkpoint.config = tiny_config("v3_int4", R"({"quantization_config": null})");
  checkpoint.write_and_expect_refusal({"experts.0.gate_proj.weight_packed", "no scheme"});
}

TEST(Quantization, NamesTheScaleThatIsNoNumberOrTooLarge) {
  const std::vector<std::array<std::string, 4>> cases = {
      {"v3_int8", kExpert + ".weight_scale", "\x00\x00\xC0\x7F"s, "NaN"},
      {"v3_int8", kOutput + ".weight_scale", "\x00\x00\x80\xFF"s, "infinity"},
      {"v3_int4", kExpert + ".weight_scale", "\xC0\x7F", "NaN"},
      {"v3_int4", kExpert + ".weight_scale", "\x01\xD0", "limit"},
      {"v3_mxfp4", kExpert + ".scale", "\xFF", "NaN"},
      {"v3_mxfp4", kOutput + ".scale", "\xFF", "NaN"},
      {"v3_situ", kExpert + ".weight_scale", "\xFF", "NaN"},
      {"v3_situ", kExpert + ".weight_scale", "\xA0", "limit"},
  };
  for (const auto& [model, name, value, part] : cases) {
    Checkpoint checkpoint(model);
    std::string& bytes = checkpoint.tensor(name).bytes;
    bytes.replace(bytes.size() - value.size(), value.size(), value);
    expect_error([&] { values_of(checkpoint, name.substr(0, name.rfind('.'))); },
                 {checkpoint.file(), name, part});
  }
}

}  // namespace
}  // namespace baleen
