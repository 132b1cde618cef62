#include "checkpoint/checkpoints.h"

#include <fmt/ranges.h>

#include <cstdlib>
#include <fstream>
#include <nlohmann/json.hpp>

#include "checkpoint/file.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/storage.h"
#include "checkpoint/stores.h"
#include "core/error.h"

namespace baleen {

namespace fs = std::filesystem;

fs::path tiny_model_folder(std::string_view name) { return fs::absolute("tests/reference/models") / name; }

std::string tiny_config_json(std::string_view name, std::string_view overrides) {
  auto config = nlohmann::json::parse(read_file(tiny_model_folder(name) / "config.json", kMiB));
  if (!overrides.empty()) config.update(nlohmann::json::parse(overrides));
  return config.dump(2);
}

ModelConfig tiny_config(std::string_view name, std::string_view overrides) {
  return parse_config(tiny_config_json(name, overrides), name);
}

std::vector<RawTensor> seeded_tensors(const ModelConfig& config, uint64_t seed) {
  const std::unique_ptr<WeightStore> store = make_dummy_weights(config, seed);
  std::vector<RawTensor> tensors;
  for (const TensorSpec& spec : tensor_table(config)) {
    const WeightSource source = store->open(spec.name);
    const std::vector<FileTensor> parts = file_tensors(spec, config.formats.naming);
    for (size_t i = 0; i < parts.size(); ++i) {
      std::string bytes(parts[i].bytes(), '\0');
      if (spec.role == TensorRole::kPickTable) {
        std::ranges::transform(read_as_floats(source), reinterpret_cast<int64_t*>(bytes.data()),
                               [](float pick) { return static_cast<int64_t>(pick); });
      } else if (i == 0) {
        source.read_rows(0, source.shape.rows, bytes.data());
      } else if (i == 2) {
        std::ranges::copy(spec.shape, reinterpret_cast<int32_t*>(bytes.data()));
      } else if (const std::vector<float> scales = read_all_scales(source);
                 const auto dtype = dtype_named(parts[i].dtype)) {
        narrow(*dtype, scales.data(), bytes.data(), scales.size());
      } else {
        std::ranges::transform(scales, bytes.begin(), to_e8m0);
      }
      tensors.push_back({parts[i].name, std::string(parts[i].dtype), parts[i].shape, std::move(bytes)});
    }
  }
  return tensors;
}

std::string safetensors_file(std::string_view header, std::string_view data) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length).append(header).append(data);
}

std::string safetensors_file(const std::vector<RawTensor>& tensors) {
  std::string header = R"({"__metadata__":{"format":"pt"})";
  std::string data;
  for (const RawTensor& tensor : tensors) {
    header += fmt::format(R"(,"{}":{{"dtype":"{}","shape":{},"data_offsets":[{},{}]}})", tensor.name,
                          tensor.dtype, tensor.shape, data.size(), data.size() + tensor.bytes.size());
    data += tensor.bytes;
  }
  header += '}';
  header.resize(round_up(header.size(), 8), ' ');
  return safetensors_file(header, data);
}

void write_weights(const fs::path& folder, const std::vector<RawTensor>& tensors, int shards) {
  if (shards == 1) return write_file(folder / kSingleWeightsFile, safetensors_file(tensors));
  nlohmann::json index = {{"metadata", nlohmann::json::object()}};
  for (int shard = 0; shard < shards; ++shard) {
    const std::string file = fmt::format("model-{:05}-of-{:05}.safetensors", shard + 1, shards);
    std::vector<RawTensor> share;
    for (size_t i = shard; i < tensors.size(); i += shards) {
      share.push_back(tensors[i]);
      index["weight_map"][tensors[i].name] = file;
    }
    write_file(folder / file, safetensors_file(share));
  }
  write_file(folder / kWeightsIndexFile, index.dump(2));
}

void write_checkpoint(const fs::path& folder, std::string_view config_json, uint64_t seed, int shards) {
  write_file(folder / "config.json", config_json);
  write_weights(folder, seeded_tensors(parse_config(config_json, "config.json"), seed), shards);
}

void write_file(const fs::path& path, std::string_view contents) {
  fs::create_directories(path.parent_path());
  std::ofstream file(path, std::ios::binary);
  file << contents << std::flush;
  require(file.good(), "cannot write {}", path.string());
}

TemporaryFolder::TemporaryFolder() {
  std::string name = (fs::temp_directory_path() / "baleen-test-XXXXXX").string();
  require(::mkdtemp(name.data()) != nullptr, "cannot make a folder like {}", name);
  path_ = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

}  // namespace baleen
