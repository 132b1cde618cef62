#include <fmt/ranges.h>

#include <algorithm>
#include <deque>
#include <unordered_map>

#include "checkpoint/file.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/storage.h"
#include "checkpoint/stored_weight.h"
#include "checkpoint/stores.h"
#include "core/error.h"

namespace baleen {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kCalledFor = "which config.json calls for";

struct Tensor : LocatedTensor {
  bool claimed = false;  // by a weight of the table
};

bool is_plain(const Tensor& tensor) {
  const std::optional<DType> dtype = dtype_named(tensor.stored.dtype);
  return dtype && !is_quantized(*dtype);
}

// A checkpoint may come with scales that were calibrated for an FP8 cache. Nothing is stored in their units,
// and ours finds a scale for each token, so they are passed over too.
bool is_unread(const ModelConfig& config, std::string_view name) {
  constexpr std::string_view kCacheScales[] = {".k_scale", ".v_scale", ".kv_scale", ".q_scale",
                                               ".prob_scale"};
  return is_spare_tensor(config, name) ||
         (name.find(".self_attn.") != std::string_view::npos &&
          std::ranges::any_of(kCacheScales, [&](std::string_view end) { return name.ends_with(end); }));
}

void require_integers(const Tensor& tensor) {
  const std::string& dtype = tensor.stored.dtype;
  if (dtype != "I32" && dtype != "I64")
    tensor.refuse(fmt::format("has dtype {}, and must be I32 or I64", quoted_text(dtype)));
}

// A packed weight's third tensor says how many of its codes are real, and all of them must be.
void check_sizes(const Tensor& tensor, const std::vector<int64_t>& expected) {
  require_integers(tensor);
  const size_t size = element_bytes(tensor.stored.dtype);
  std::vector<int64_t> sizes(expected.size());
  for (size_t i = 0; i < sizes.size(); ++i)
    tensor.read(i * size, size, reinterpret_cast<std::byte*>(&sizes[i]));
  if (sizes != expected)
    tensor.refuse(fmt::format("holds {}, and config.json calls for {}", sizes, expected));
}

// Weights that are packed together and so need one dtype: an MLP's three, or all routed experts of a layer.
std::string_view packing_group(const TensorSpec& spec) {
  if (spec.role != TensorRole::kMlpInput && spec.role != TensorRole::kMlpOutput &&
      spec.role != TensorRole::kExpertOutput) {
    return {};
  }
  const std::string_view module = std::string_view(spec.name).substr(0, spec.name.rfind('.'));
  const size_t experts = module.find(".experts.");
  return module.substr(0, experts != std::string_view::npos ? experts + 1 : module.rfind('.'));
}

[[noreturn]] void refuse_scheme(const Tensor& tensor, const TensorSpec& spec, const WeightFormats& formats) {
  const std::string dtype = quoted_text(tensor.stored.dtype);
  if (!spec.projection) {
    tensor.refuse(fmt::format(
        "has dtype {}; it must be BF16, F16 or F32, as only attention and MLP projections can be quantized",
        dtype));
  }
  tensor.refuse(
      fmt::format("has dtype {}, which belongs to no scheme that config.json's quantization_config "
                  "declares ({}); supported: block FP8, W8A8 int8, MXFP4 and compressed-tensors int4",
                  dtype, describe(formats)));
}

[[noreturn]] void refuse_folder_without_weights(const fs::path& folder) {
  std::string found;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    const fs::path extension = entry.path().extension();
    const std::string name = quoted_text(entry.path().filename().string());
    if (extension == ".safetensors") fail("{} has {} but no {}", folder.string(), name, kWeightsIndexFile);
    if (extension == ".bin" || extension == ".gguf" || extension == ".pth") found = name;
  }
  fail("{} has neither {} nor {}; {}", folder.string(), kSingleWeightsFile, kWeightsIndexFile,
       found.empty() ? "--load-format dummy runs without weights"
                     : found + " is in a format that is not supported");
}

class SafetensorsStore final : public WeightStore {
 public:
  SafetensorsStore(const fs::path& folder, const ModelConfig& config) {
    if (fs::exists(fs::symlink_status(folder / kSingleWeightsFile))) {
      origin_ = (folder / kSingleWeightsFile).string();
      add_file(origin_);
    } else if (fs::exists(fs::symlink_status(folder / kWeightsIndexFile))) {
      origin_ = (folder / kWeightsIndexFile).string();
      add_shards(folder, config);
    } else {
      refuse_folder_without_weights(folder);
    }
    match_table(config);
    if (config.tied_embeddings) drop_tied_head();
    refuse_unexpected(config);
  }

  WeightSource open(const std::string& name) const override {
    const auto found = weights_.find(name);
    require(found != weights_.end(), "{}: the model has no tensor \"{}\"", origin_, name);
    return found->second.source();
  }

 private:
  const File& add_file(const fs::path& path) {
    const File& file = files_.emplace_back(path, File::Mode::kRead);
    const uint64_t size = file.size();
    const uint64_t length =
        parse_header_length(file.read_at(0, std::min<uint64_t>(size, 64)), size, path.string());
    for (StoredTensor& stored : parse_header(file.read_at(sizeof length, length), size, path.string())) {
      Tensor& tensor = tensors_[stored.name];
      if (tensor.file != nullptr) tensor.refuse("is also in " + path.string());
      tensor = {{&file, std::move(stored)}};
    }
    return file;
  }

  void add_shards(const fs::path& folder, const ModelConfig& config) {
    const auto spare = [&](const std::string& name) { return is_unread(config, name); };
    for (const auto& [file_name, names] : parse_index(read_file(origin_, kMaxIndexBytes), origin_)) {
      const auto needed = std::ranges::find_if_not(names, spare);
      if (needed == names.end()) continue;
      const fs::path path = folder / file_name;
      require(fs::exists(path), "{} is missing; the index puts tensor {} there", path.string(),
              quoted_text(*needed));
      const File& file = add_file(path);
      for (const std::string& name : names) {
        const auto found = tensors_.find(name);
        if (!spare(name) && (found == tensors_.end() || found->second.file != &file)) {
          fail("{} lacks tensor {}, which the index puts there", path.string(), quoted_text(name));
        }
      }
    }
  }

  const Tensor* find(const std::string& name) const {
    const auto found = tensors_.find(name);
    return found == tensors_.end() ? nullptr : &found->second;
  }

  const Tensor& claim(const std::string& name, const std::vector<int64_t>& shape, std::string_view why) {
    require(tensors_.contains(name), "{} lacks tensor \"{}\", {}", origin_, name, why);
    Tensor& tensor = tensors_.at(name);
    if (tensor.stored.shape != shape)
      tensor.refuse(fmt::format("has shape {}, and config.json calls for {}", tensor.stored.shape, shape));
    tensor.claimed = true;
    return tensor;
  }

  // The way in which the files hold a projection, if it is quantized. The config must declare the dtype, but
  // for int8, whose checkpoints often declare nothing. Where no scales are found, the config's way is
  // assumed.
  const Storage* find_storage(const TensorSpec& spec, const WeightFormats& formats) const {
    const Storage* best = nullptr;
    int best_score = 0;
    for (const Storage& storage : storages()) {
      if (!formats.has(storage.dtype) && storage.dtype != DType::kInt8) continue;
      const std::vector<FileTensor> parts = file_tensors(spec, storage);
      const Tensor* values = find(parts[0].name);
      if (values == nullptr || values->stored.dtype != storage.values_dtype) continue;
      const bool declared = is_quantized(spec.dtype) && &storage == &storage_of(spec.dtype, formats.naming);
      const int score = 1 + (declared ? 1 : 0) + (find(parts[1].name) != nullptr ? 2 : 0);
      if (score > best_score) std::tie(best, best_score) = std::pair(&storage, score);
    }
    return best;
  }

  StoredWeight match_quantized(const TensorSpec& spec, const Storage& storage) {
    const std::vector<FileTensor> parts = file_tensors(spec, storage);
    const Tensor& values = claim(parts[0].name, parts[0].shape, kCalledFor);
    const std::string why = fmt::format("which {} tensor \"{}\" needs", parts[0].dtype, parts[0].name);
    const Tensor& scales = claim(parts[1].name, parts[1].shape, why);
    if (!holds_scales_for(scales.stored.dtype, storage.dtype)) {
      scales.refuse(fmt::format("has dtype {}, and the scales of {} weights are {}",
                                quoted_text(scales.stored.dtype), name_of(storage.dtype), parts[1].dtype));
    }
    if (parts.size() > 2) check_sizes(claim(parts[2].name, parts[2].shape, why), spec.shape);
    const WeightShape shape = spec.matrix();
    return {{storage.dtype, shape.rows, shape.cols}, &values, &scales};
  }

  // A config may declare a scheme for weights that are stored wider: conversions to BF16 often keep it.
  StoredWeight match(const TensorSpec& spec, const WeightFormats& formats) {
    const Tensor* named = find(spec.name);
    if (named != nullptr && is_plain(*named)) {
      const WeightShape shape = spec.matrix();
      return {{dtype_named(named->stored.dtype).value_or(spec.dtype), shape.rows, shape.cols},
              &claim(spec.name, spec.shape, kCalledFor)};
    }
    if (const Storage* storage = spec.projection ? find_storage(spec, formats) : nullptr)
      return match_quantized(spec, *storage);

    const std::string declared = file_tensors(spec, formats.naming)[0].name;
    for (const std::string& name : {spec.name, declared, spec.name + "_packed"}) {
      if (const Tensor* tensor = find(name)) refuse_scheme(*tensor, spec, formats);
    }
    fail("{} lacks tensor \"{}\", {}", origin_, declared, kCalledFor);
  }

  StoredWeight match_picks(const TensorSpec& spec, int experts) {
    const Tensor& tensor = claim(spec.name, spec.shape, kCalledFor);
    require_integers(tensor);
    return {.shape = spec.matrix(), .values = &tensor, .experts = experts};
  }

  void match_table(const ModelConfig& config) {
    std::unordered_map<std::string, const StoredWeight*> group_leaders;
    for (const TensorSpec& spec : tensor_table(config)) {
      if (!spec.loaded) continue;
      const StoredWeight& weight = weights_[spec.name] = spec.role == TensorRole::kPickTable
                                                             ? match_picks(spec, config.moe->rule.experts)
                                                             : match(spec, config.formats);
      if (const std::string_view group = packing_group(spec); !group.empty()) {
        const StoredWeight& leader = *group_leaders.try_emplace(std::string(group), &weight).first->second;
        if (leader.shape.dtype != weight.shape.dtype) {
          weight.values->refuse(fmt::format("is {} while \"{}\" is {}; they must have one dtype",
                                            name_of(weight.shape.dtype), leader.values->stored.name,
                                            name_of(leader.shape.dtype)));
        }
      }
    }
  }

  // Some tools save a tied head as a copy. A head that was trained apart differs in every row, so a few rows
  // tell.
  void drop_tied_head() {
    const auto found = tensors_.find("lm_head.weight");
    if (found == tensors_.end()) return;
    const Tensor& head = found->second;
    const Tensor& embedding = tensors_.at("model.embed_tokens.weight");
    const WeightShape& shape = weights_.at(embedding.stored.name).shape;
    const auto same_row = [&](int row) {
      const size_t bytes = shape.row_bytes();
      return head.file->read_at(head.stored.offset + row * bytes, bytes) ==
             embedding.file->read_at(embedding.stored.offset + row * bytes, bytes);
    };
    const int rows = shape.rows;
    if (head.stored.dtype != embedding.stored.dtype || head.stored.shape != embedding.stored.shape ||
        !same_row(0) || !same_row(rows / 2) || !same_row(rows - 1)) {
      head.refuse("differs from the embedding, although config.json sets tie_word_embeddings");
    }
    tensors_.erase(found);
  }

  void refuse_unexpected(const ModelConfig& config) const {
    const Tensor* first = nullptr;
    for (const auto& [name, tensor] : tensors_) {
      if (tensor.claimed || is_unread(config, name)) continue;
      if (first == nullptr || name < first->stored.name) first = &tensor;
    }
    if (first != nullptr) first->refuse("has no place in the model that config.json describes");
  }

  std::string origin_;  // the only file, or the index
  std::deque<File> files_;
  std::unordered_map<std::string, Tensor> tensors_;
  std::unordered_map<std::string, StoredWeight> weights_;
};

}  // namespace

std::unique_ptr<WeightStore> open_safetensors(const fs::path& folder, const ModelConfig& config) {
  return std::make_unique<SafetensorsStore>(folder, config);
}

}  // namespace baleen
