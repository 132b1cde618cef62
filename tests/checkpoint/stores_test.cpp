#include "checkpoint/stores.h"

#include <sys/stat.h>

#include <cmath>
#include <set>

#include "checkpoint/damaged.h"
#include "checkpoint/file.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/tensor_table.h"

namespace baleen {
namespace {

namespace fs = std::filesystem;

const std::string kLatentInput = "model.layers.1.self_attn.kv_a_proj_with_mqa.weight";
const std::string kQueries = "model.layers.0.self_attn.q_proj.weight";

std::string rows_of(const WeightSource& source, int first, int count) {
  std::string bytes(count * source.shape.row_bytes(), '\0');
  source.read_rows(first, count, bytes.data());
  return bytes;
}

TEST(Safetensors, GivesBackEveryTensorOfEveryLayout) {
  int shards = 0;
  for (const std::string_view model : kTinyModels) {
    const Checkpoint checkpoint(model);
    checkpoint.write(shards++ % 3 + 1);
    const auto stored = checkpoint.open();
    const auto made = make_dummy_weights(checkpoint.config, 5);
    for (const TensorSpec& spec : tensor_table(checkpoint.config)) {
      if (spec.draft) continue;
      const WeightSource a = stored->open(spec.name);
      const WeightSource b = made->open(spec.name);
      ASSERT_EQ(a.shape, spec.matrix()) << spec.name;
      // The file was written from whole tensors, so this also shows that any rows can be made alone.
      const int first = a.shape.rows / 3;
      EXPECT_TRUE(rows_of(a, first, a.shape.rows - first) == rows_of(b, first, a.shape.rows - first))
          << spec.name;
      EXPECT_EQ(read_all_scales(a), read_all_scales(b)) << spec.name;
    }
  }
}

TEST(Safetensors, TakesDtypesFromTheHeader) {
  Checkpoint checkpoint("v3", R"({"dtype": "float32"})");
  checkpoint.write();
  checkpoint.config = tiny_config(
      "v3", R"({"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}})");
  EXPECT_EQ(checkpoint.open()->open(kLatentInput).shape.dtype, DType::kF32);
}

TEST(Safetensors, PassesOverTensorsThatNothingReads) {
  Checkpoint checkpoint("v3");
  checkpoint.tensors.push_back(
      {"model.layers.0.self_attn.rotary_emb.inv_freq", "F64", {1}, std::string(8, '\0')});
  checkpoint.write(2);
  checkpoint.config = parse_config(tiny_config_json("v3"), "config.json", R"({"num_hidden_layers": 2})");
  const auto store = checkpoint.open();
  expect_error([&] { store->open("model.layers.2.input_layernorm.weight"); }, {"has no tensor"});

  Checkpoint without_draft("v3", R"({"num_nextn_predict_layers": 0})");
  without_draft.write();
  without_draft.config = tiny_config("v3");
  EXPECT_NO_THROW(without_draft.open());
  ask_for_drafts(without_draft.config, 1);
  without_draft.expect_refusal({"model.layers.3."});

  Checkpoint dspark("v4", R"({"dspark_block_size": 5})");
  dspark.add_copy("norm.weight", "mtp.0.main_norm.weight");
  dspark.add_copy("norm.weight", "mtp.2.markov_head.weight");
  dspark.write();
  EXPECT_NO_THROW(dspark.open());
}

TEST(Safetensors, RefusesATableOfPicksThatRepeatsAnExpertOrHasAnUnknownOne) {
  constexpr const char* kTable = "layers.0.ffn.gate.tid2eid";
  for (const int64_t wrong : {1, 8, -1}) {
    Checkpoint checkpoint("v4");
    const int64_t row[] = {1, 0, wrong};
    checkpoint.tensor(kTable).bytes.replace(5 * sizeof row, sizeof row, reinterpret_cast<const char*>(row),
                                            sizeof row);
    checkpoint.write();
    expect_error([&] { read_as_floats(checkpoint.open()->open(kTable)); }, {kTable, "token 5"});
  }
}

TEST(Safetensors, AcceptsATiedHeadOnlyAsACopy) {
  Checkpoint checkpoint("llama");
  checkpoint.add_copy("model.embed_tokens.weight", "lm_head.weight");
  checkpoint.write();
  EXPECT_NO_THROW(checkpoint.open());
  checkpoint.tensor("lm_head.weight").bytes[0] ^= 1;
  checkpoint.write_and_expect_refusal({"lm_head.weight", "tie_word_embeddings"});
}

TEST(Safetensors, NamesTheTensorThatDoesNotMatchTheConfig) {
  const std::string scales = kLatentInput + "_scale_inv";
  const std::string expert = "model.layers.1.mlp.experts.3.up_proj.weight";
  const std::vector<std::pair<std::function<void(Checkpoint&)>, std::vector<std::string>>> cases = {
      {[&](Checkpoint& c) { c.remove(kLatentInput); }, {"lacks", kLatentInput}},
      {[&](Checkpoint& c) { c.remove(scales); }, {"lacks", scales}},
      {[&](Checkpoint& c) { c.add_copy(scales, "model.layers.0.self_attn.o_proj.bias"); },
       {"o_proj.bias", "no place"}},
      {[&](Checkpoint& c) { c.add_copy(scales, "model.layers.3.x"); }, {"model.layers.3.x", "no place"}},
      {[&](Checkpoint& c) { c.tensor(kLatentInput).shape = {192, 576}; },
       {kLatentInput, "[192, 576]", "[576, 192]"}},
      {[&](Checkpoint& c) { c.tensor(scales).shape = {10, 1}; }, {scales, "[5, 2]"}},
      {[&](Checkpoint& c) { c.tensor(kLatentInput).dtype = "I8"; }, {kLatentInput, "I8"}},
      {[&](Checkpoint& c) { c.tensor(kLatentInput).bytes += "1234"; }, {kLatentInput, "takes 110592"}},
      {[&](Checkpoint& c) { c.config.formats = {}; }, {"model.layers.0", "quantization_config"}},
      {[&](Checkpoint& c) {
         c.tensor(expert).dtype = "BF16";
         c.tensor(expert).bytes.resize(2 * c.tensor(expert).bytes.size());
       },
       {expert, "one dtype"}},
  };
  for (const auto& [damage, parts] : cases) {
    Checkpoint checkpoint("v3_fp8", R"({"moe_intermediate_size": 32})");
    damage(checkpoint);
    checkpoint.write_and_expect_refusal(parts);
  }
}

TEST(Safetensors, NamesTheTensorThatHoldsANaN) {
  const std::vector<std::array<std::string, 3>> cases = {
      {"v3_fp8", kLatentInput, "\xFF"},
      {"v3_fp8", kLatentInput + "_scale_inv", "\x01\x01\xC0\x7F"},
      {"llama", kQueries, "\x80\x7F"},
      {"llama_f16", kQueries, "\x01\xFC"},
      {"granite_f32", kQueries, "\x01\x01\x80\xFF"},
  };
  for (const auto& [model, name, value] : cases) {
    Checkpoint checkpoint(model);
    std::string& bytes = checkpoint.tensor(name).bytes;
    bytes.replace(bytes.size() - value.size(), value.size(), value);
    checkpoint.write();
    const auto store = checkpoint.open();
    expect_error([&] { read_as_floats(store->open(name.substr(0, name.find("_scale_inv")))); },
                 {checkpoint.file(), name, "NaN"});
  }
}

// Whatever is read is checked, so a NaN shows which columns were.
TEST(Safetensors, ReadsOnlyTheColumnsOfASlice) {
  Checkpoint checkpoint("llama");
  checkpoint.tensor(kQueries).bytes.replace(2 * (70 * 192 + 63), 2, "\x80\x7F");
  checkpoint.write();
  const auto stored = checkpoint.open();
  const auto dummy = make_dummy_weights(checkpoint.config, 5);
  const auto part = [](const WeightStore& store, int first_col) {
    return read_as_floats(slice_cols(slice_rows(store.open(kQueries), 64, 32), first_col, 64));
  };
  EXPECT_EQ(part(*stored, 64), part(*dummy, 64));
  EXPECT_EQ(part(*stored, 64).back(), read_as_floats(dummy->open(kQueries))[95 * 192 + 127]);
  expect_error([&] { part(*stored, 0); }, {kQueries, "NaN"});
}

TEST(Safetensors, NamesTheTensorWhereAFileWasCut) {
  const Checkpoint checkpoint("llama");
  checkpoint.write();
  const auto store = checkpoint.open();
  fs::resize_file(checkpoint.file(), fs::file_size(checkpoint.file()) - 1);
  checkpoint.expect_refusal({checkpoint.file(), "cut short", "model.norm.weight"});
  expect_error([&] { read_as_floats(store->open("model.norm.weight")); },
               {checkpoint.file(), "model.norm.weight"});
  expect_error([&] { rows_of(store->open(kQueries), 191, 2); }, {kQueries, "192 rows"});
  for (const int size : {100, 7, 0}) {
    fs::resize_file(checkpoint.file(), size);
    checkpoint.expect_refusal({checkpoint.file(), "cut short"});
  }
}

TEST(Safetensors, RefusesABrokenHeader) {
  const auto file = [](std::string_view shape, std::string_view offsets, size_t bytes) {
    return safetensors_file(fmt::format(R"({{"a": {{"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}},
                                             "b": {{"dtype": "F32", "shape": {}, "data_offsets": {}}}}})",
                                        shape, offsets),
                            std::string(bytes, '\0'));
  };
  const Checkpoint checkpoint("llama");
  for (const auto& [contents, message] : std::vector<std::array<std::string, 2>>{
           {file("[2]", "[4, 12]", 12), R"("b" overlaps tensor "a")"},
           {file("[2]", "[12, 20]", 20), R"(4 bytes before tensor "b")"},
           {file("[2]", "[8, 16]", 17), "1 bytes follow"},
           {file("[2]", "[16, 8]", 16), "b.data_offsets"},
           {file("[2]", "[8, 18446744073709551615]", 16), "b.data_offsets"},
           {file("[-2, -1]", "[8, 16]", 16), "b.shape"},
           {file("[4294967296, 4294967296]", "[8, 8]", 8), "b.data_offsets"},
           {safetensors_file(R"({"a": 3})", ""), "a is 3"},
           {safetensors_file(R"({"a": )", ""), "not valid JSON"},
           {"<!DOCTYPE html><html>Sign in</html>", "not a safetensors file"},
           {"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "git lfs pull"},
       }) {
    write_file(checkpoint.file(), contents);
    checkpoint.expect_refusal({checkpoint.file(), message});
  }
}

TEST(Safetensors, HoldsShardsToTheirIndex) {
  const Checkpoint checkpoint("llama");
  const fs::path first = checkpoint.file("model-00001-of-00002.safetensors");
  const fs::path second = checkpoint.file("model-00002-of-00002.safetensors");
  const fs::path index = checkpoint.file(kWeightsIndexFile);
  checkpoint.write(2);
  fs::remove(second);
  checkpoint.expect_refusal({second, "is missing", "model.layers.0"});
  fs::copy(first, second);
  checkpoint.expect_refusal({first, second, "is also in"});
  write_file(first, safetensors_file("{}", ""));
  checkpoint.expect_refusal({first, "lacks tensor \"model.embed_tokens.weight\""});

  for (const std::string name : {"../model.safetensors", "/model.safetensors", "..", "", "a\\u0000b"}) {
    write_file(index, R"({"weight_map": {"model.norm.weight": ")" + name + "\"}}");
    checkpoint.expect_refusal({index, "model.norm.weight", "beside the index"});
  }
  write_file(index, "{}");
  checkpoint.expect_refusal({index, "weight_map is missing"});
}

TEST(Safetensors, SaysWhatAFolderWithoutWeightsNeeds) {
  const Checkpoint checkpoint("llama");
  checkpoint.expect_refusal({checkpoint.folder.path(), "--load-format dummy"});
  write_file(checkpoint.file("pytorch_model.bin"), "");
  checkpoint.expect_refusal({"pytorch_model.bin", "not supported"});
  write_file(checkpoint.file("part-1.safetensors"), "");
  checkpoint.expect_refusal({"part-1.safetensors", "no model.safetensors.index.json"});
  ASSERT_EQ(::mkfifo(checkpoint.file().c_str(), 0600), 0);
  checkpoint.expect_refusal({checkpoint.file(), "not a regular file"});
}

TEST(DummyWeights, DependOnTheSeedAndTheName) {
  const ModelConfig config = tiny_config("llama");
  const auto first_row = [&](uint64_t seed, const std::string& name) {
    return rows_of(make_dummy_weights(config, seed)->open(name), 0, 1);
  };
  EXPECT_EQ(first_row(1, kQueries), first_row(1, kQueries));
  EXPECT_NE(first_row(1, kQueries), first_row(2, kQueries));
  EXPECT_NE(first_row(1, kQueries), first_row(1, "model.layers.1.self_attn.q_proj.weight"));
  expect_error([&] { first_row(1, "lm_head.weight"); }, {"lm_head.weight"});
}

TEST(DummyWeights, KeepAVectorsSizeInEveryDtype) {
  for (const std::string_view model : {"v3_fp8", "llama", "llama_f16", "granite_f32"}) {
    const auto store = make_dummy_weights(tiny_config(model), 3);
    const WeightSource source =
        store->open(model == "v3_fp8" ? kLatentInput : "model.layers.0.self_attn.v_proj.weight");
    double sum = 0;
    double squares = 0;
    for (const float value : read_as_floats(source)) {
      sum += value;
      squares += value * value;
    }
    EXPECT_NEAR(std::sqrt(squares / source.shape.rows), 1, 0.15) << model;
    EXPECT_LT(std::abs(sum), 4 * std::sqrt(squares)) << model;
    const std::vector<float> scales = read_all_scales(source);
    EXPECT_EQ(std::set(scales.begin(), scales.end()).size(), scales.size());
  }
}

}  // namespace
}  // namespace baleen
