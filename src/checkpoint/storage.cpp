#include "checkpoint/storage.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "checkpoint/safetensors.h"

namespace baleen {
namespace {

constexpr Storage kStorages[] = {
    {DType::kFp8, Naming::kTransformers, ".weight", "F8_E4M3", ".weight_scale_inv", "F32"},
    {DType::kFp8, Naming::kDeepseek, ".weight", "F8_E4M3", ".scale", "F8_E8M0"},
    {DType::kInt8, Naming::kTransformers, ".weight", "I8", ".weight_scale", "F32"},
    {DType::kInt4, Naming::kTransformers, ".weight_packed", "I32", ".weight_scale", "BF16", ".weight_shape"},
    {DType::kMxfp4, Naming::kTransformers, ".weight_packed", "U8", ".weight_scale", "U8"},
    {DType::kMxfp4, Naming::kDeepseek, ".weight", "I8", ".scale", "F8_E8M0"},
    {DType::kMxfp4, Naming::kGptOss, "_blocks", "U8", "_scales", "U8"},
};

}  // namespace

std::span<const Storage> storages() { return kStorages; }

const Storage& storage_of(DType dtype, Naming naming) {
  const auto* exact = std::ranges::find_if(
      kStorages, [&](const Storage& storage) { return storage.dtype == dtype && storage.naming == naming; });
  return exact != std::end(kStorages) ? *exact : *std::ranges::find(kStorages, dtype, &Storage::dtype);
}

int64_t FileTensor::bytes() const {
  return std::accumulate(shape.begin(), shape.end(), int64_t{element_bytes(dtype)}, std::multiplies());
}

std::vector<FileTensor> file_tensors(const TensorSpec& weight, const Storage& storage) {
  constexpr std::string_view kWeight = ".weight";
  const std::string module =
      weight.name.substr(0, weight.name.size() - (weight.name.ends_with(kWeight) ? kWeight.size() : 0));
  const WeightShape matrix{storage.dtype, static_cast<int>(weight.shape.end()[-2]),
                           static_cast<int>(weight.shape.back())};

  FileTensor values{module + std::string(storage.values), storage.values_dtype, weight.shape};
  values.shape.back() = static_cast<int64_t>(matrix.row_bytes()) / element_bytes(values.dtype);
  if (storage.naming == Naming::kGptOss) {
    values.shape.back() = matrix.scale_cols();
    values.shape.push_back(kNibbleGroup / 2);
  }
  FileTensor scales{module + std::string(storage.scales), storage.scales_dtype, weight.shape};
  scales.shape.end()[-2] = matrix.scale_rows();
  scales.shape.back() = matrix.scale_cols();

  std::vector<FileTensor> tensors = {std::move(values), std::move(scales)};
  if (!storage.shape.empty())
    tensors.push_back({module + std::string(storage.shape), "I32", {std::ssize(weight.shape)}});
  return tensors;
}

std::vector<FileTensor> file_tensors(const TensorSpec& weight, Naming naming) {
  if (is_quantized(weight.dtype)) return file_tensors(weight, storage_of(weight.dtype, naming));
  if (weight.role == TensorRole::kPickTable) return {{weight.name, "I64", weight.shape}};
  return {{weight.name, safetensors_name(weight.dtype), weight.shape}};
}

}  // namespace baleen
