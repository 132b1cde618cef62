#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <unordered_map>

#include "checkpoint/file.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/stores.h"
#include "checkpoint/tensor_table.h"
#include "core/error.h"

namespace baleen {
namespace {

namespace fs = std::filesystem;

// A value is NaN or infinite when these bits are all set, and adding the lowest of them then carries into the
// sign's place. That tests a word of values at a time.
bool all_finite(DType dtype, const std::byte* data, size_t bytes) {
  constexpr uint64_t kMasks[] = {0x7F8000007F800000, 0x7F807F807F807F80, 0x7C007C007C007C00,
                                 0x7F7F7F7F7F7F7F7F};
  const uint64_t mask = kMasks[static_cast<size_t>(dtype)];
  const uint64_t lowest = mask & ~(mask << 1);
  uint64_t sums = 0;
  uint64_t word = 0;
  for (; bytes >= sizeof word; data += sizeof word, bytes -= sizeof word) {
    std::memcpy(&word, data, sizeof word);
    sums |= (word & mask) + lowest;
  }
  std::memcpy(&word, data, bytes);
  sums |= (word & mask) + lowest;
  return (sums & (mask + lowest)) == 0;
}

struct Tensor {
  const File* file = nullptr;
  StoredTensor stored;
  // Set once the tensor has been found to be what the table expects.
  std::optional<WeightShape> shape;
  const Tensor* scales = nullptr;

  [[noreturn]] void refuse(std::string_view reason) const {
    fail("{}: tensor {} {}", file->path().string(), quoted_text(stored.name), reason);
  }

  void read(size_t start, size_t bytes, std::byte* out) const {
    // Each piece is checked while it is still in the processor's cache.
    constexpr size_t kPieceBytes = size_t{256} << 10;
    for (size_t done = 0; done < bytes; done += kPieceBytes) {
      const size_t count = std::min(kPieceBytes, bytes - done);
      try {
        file->read_at(stored.offset + start + done, out + done, count);
      } catch (const Error& error) {
        refuse(fmt::format("cannot be read: {}", error.what()));
      }
      if (!all_finite(shape->dtype, out + done, count))
        refuse("holds a NaN or an infinity; the file is damaged");
    }
  }

  void read_cols(int first_row, int rows, int first_col, int cols, void* out) const {
    if (first_row < 0 || rows < 0 || rows > shape->rows - first_row) {
      refuse(fmt::format("has {} rows, and {} from row {} were asked for", shape->rows, rows, first_row));
    }
    const size_t start = first_row * shape->row_bytes() + first_col * size_of(shape->dtype);
    const size_t bytes = cols * size_of(shape->dtype);
    auto* to = static_cast<std::byte*>(out);
    if (cols == shape->cols) return read(start, rows * bytes, to);
    for (int r = 0; r < rows; ++r) read(start + r * shape->row_bytes(), bytes, to + r * bytes);
  }

  WeightSource source() const {
    WeightSource source{
        .shape = *shape,
        .read_rows = [this](int first_row, int rows,
                            void* out) { read_cols(first_row, rows, 0, shape->cols, out); },
        .read_cols = std::bind_front(&Tensor::read_cols, this),
    };
    if (scales != nullptr) {
      source.read_scales = [this](int first_row, int rows, int first_col, int cols, float* out) {
        std::ranges::copy(
            read_as_floats(slice_cols(slice_rows(scales->source(), first_row, rows), first_col, cols)), out);
      };
    }
    return source;
  }
};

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
    const auto found = tensors_.find(name);
    require(found != tensors_.end() && found->second.shape, "{}: the model has no tensor \"{}\"", origin_,
            name);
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
      tensor = {.file = &file, .stored = std::move(stored)};
    }
    return file;
  }

  void add_shards(const fs::path& folder, const ModelConfig& config) {
    const auto spare = [&](const std::string& name) { return is_spare_tensor(config, name); };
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

  Tensor& match(const TensorSpec& spec) {
    const auto found = tensors_.find(spec.name);
    require(found != tensors_.end(), "{} lacks tensor \"{}\", which config.json calls for", origin_,
            spec.name);
    Tensor& tensor = found->second;
    const std::optional<DType> dtype = dtype_named(tensor.stored.dtype);
    if (!dtype) {
      tensor.refuse(fmt::format("has dtype {}; supported: BF16, F16, F32 and block-scaled F8_E4M3",
                                quoted_text(tensor.stored.dtype)));
    }
    if (*dtype == DType::kFp8 && spec.dtype != DType::kFp8) {
      tensor.refuse(
          "is FP8, which needs a quantization_config and is only for attention and MLP projections");
    }
    if (tensor.stored.shape != spec.shape) {
      tensor.refuse(
          fmt::format("has shape {}, and config.json calls for {}", tensor.stored.shape, spec.shape));
    }
    tensor.shape = spec.matrix();
    tensor.shape->dtype = *dtype;
    return tensor;
  }

  // A config may declare FP8 for weights that are stored wider: conversions to BF16 often keep it.
  void match_table(const ModelConfig& config) {
    std::unordered_map<std::string, const Tensor*> group_leaders;
    Tensor* weight = nullptr;
    for (const TensorSpec& spec : tensor_table(config)) {
      if (spec.draft) continue;
      if (spec.role == TensorRole::kScales) {
        if (weight->shape->scaled()) weight->scales = &match(spec);
        continue;
      }
      weight = &match(spec);
      if (const std::string_view group = packing_group(spec); !group.empty()) {
        const StoredTensor& leader =
            group_leaders.try_emplace(std::string(group), weight).first->second->stored;
        if (leader.dtype != weight->stored.dtype) {
          weight->refuse(fmt::format("is {} while \"{}\" is {}; they must have one dtype",
                                     weight->stored.dtype, leader.name, leader.dtype));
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
    const auto same_row = [&](int row) {
      const size_t bytes = embedding.shape->row_bytes();
      return head.file->read_at(head.stored.offset + row * bytes, bytes) ==
             embedding.file->read_at(embedding.stored.offset + row * bytes, bytes);
    };
    const int rows = embedding.shape->rows;
    if (head.stored.dtype != embedding.stored.dtype || head.stored.shape != embedding.stored.shape ||
        !same_row(0) || !same_row(rows / 2) || !same_row(rows - 1)) {
      head.refuse("differs from the embedding, although config.json sets tie_word_embeddings");
    }
    tensors_.erase(found);
  }

  void refuse_unexpected(const ModelConfig& config) const {
    const Tensor* first = nullptr;
    for (const auto& [name, tensor] : tensors_) {
      if (tensor.shape || is_spare_tensor(config, name)) continue;
      if (first == nullptr || name < first->stored.name) first = &tensor;
    }
    if (first != nullptr) first->refuse("has no place in the model that config.json describes");
  }

  std::string origin_;  // the only file, or the index
  std::deque<File> files_;
  std::unordered_map<std::string, Tensor> tensors_;
};

}  // namespace

std::unique_ptr<WeightStore> open_safetensors(const fs::path& folder, const ModelConfig& config) {
  return std::make_unique<SafetensorsStore>(folder, config);
}

}  // namespace baleen
