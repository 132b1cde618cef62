#include "checkpoint/weight_store.h"

#include "checkpoint/tensor_table.h"

namespace baleen {
namespace {

class WidenedStore final : public WeightStore {
 public:
  WidenedStore(std::unique_ptr<WeightStore> inner, DType dtype) : inner_(std::move(inner)), dtype_(dtype) {}

  WeightSource open(const std::string& name) const override {
    const WeightSource source = inner_->open(name);
    return source.shape.dtype == dtype_ ? widened_to_bf16(source) : source;
  }

 private:
  std::unique_ptr<WeightStore> inner_;
  DType dtype_;
};

}  // namespace

WeightFormats stored_formats(const WeightStore& weights, const ModelConfig& config) {
  std::array<std::optional<DType>, kProjections.size()> found;
  for (const TensorSpec& tensor : tensor_table(config)) {
    if (!tensor.loaded || !tensor.projection) continue;
    std::optional<DType>& dtype = found[static_cast<size_t>(*tensor.projection)];
    if (!dtype || !is_quantized(*dtype)) dtype = weights.open(tensor.name).shape.dtype;
  }
  WeightFormats formats = config.formats;
  for (size_t i = 0; i < found.size(); ++i)
    formats.dtypes[i] = found[i].value_or(found[0].value_or(config.dtype));
  return formats;
}

ModelDescription describe_model(const ModelConfig& config, const WeightStore& weights) {
  ModelDescription model = describe_model(config);
  for (TensorSpec& weight : model.weights) {
    if (weight.loaded) weight.dtype = weights.open(name_for_expert(weight.name, 0)).shape.dtype;
  }
  return model;
}

std::unique_ptr<WeightStore> widened_to_bf16(std::unique_ptr<WeightStore> weights, DType dtype) {
  return std::make_unique<WidenedStore>(std::move(weights), dtype);
}

}  // namespace baleen
