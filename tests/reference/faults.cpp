#include "reference/faults.h"

#include <algorithm>
#include <map>

#include "ops/forwarding_backend.h"
#include "ops/forwarding_stream.h"

namespace baleen::test {
namespace {

class HookedStream final : public ForwardingStream {
 public:
  HookedStream(std::unique_ptr<Stream> inner, RouteHook hook)
      : ForwardingStream(std::move(inner)), hook_(std::move(hook)) {}

  void route(const RouteArgs& args) override { hook_(*inner_, args); }

 private:
  RouteHook hook_;
};

class HookedBackend final : public ForwardingBackend {
 public:
  HookedBackend(std::unique_ptr<Backend> inner, RouteHook hook)
      : ForwardingBackend(std::move(inner)), hook_(std::move(hook)) {}

  std::unique_ptr<Stream> make_stream() override {
    return std::make_unique<HookedStream>(inner_->make_stream(), hook_);
  }

 private:
  RouteHook hook_;
};

class EditedStore final : public WeightStore {
 public:
  EditedStore(std::unique_ptr<WeightStore> inner, WeightEdit edit)
      : inner_(std::move(inner)), edit_(std::move(edit)) {}

  WeightSource open(const std::string& name) const override {
    auto found = edited_.find(name);
    if (found == edited_.end()) found = edited_.emplace(name, read_and_edit(name)).first;
    const OpenWeight& weight = found->second;
    const size_t cols = weight.shape.cols;
    return {.shape = {DType::kF32, weight.shape.rows, weight.shape.cols},
            .read_rows = [&weight, cols](int first_row, int rows, void* out) {
              std::copy_n(weight.values.data() + first_row * cols, rows * cols, static_cast<float*>(out));
            }};
  }

 private:
  OpenWeight read_and_edit(const std::string& name) const {
    WeightSource source = inner_->open(name);
    const WeightShape shape = source.shape;
    std::vector<float> scales = read_all_scales(source);
    source.read_scales = [](int, int rows, int, int cols, float* out) {
      std::fill_n(out, rows * cols, 1.0F);
    };
    OpenWeight weight{name, shape, read_as_floats(source), std::move(scales)};

    edit_(weight);
    for (int row = 0; row < shape.rows && !weight.scales.empty(); ++row) {
      const float* row_scales = &weight.scales[row / shape.block_rows() * shape.scale_cols()];
      for (int col = 0; col < shape.cols; ++col) weight.at(row, col) *= row_scales[col / shape.block_cols()];
    }
    return weight;
  }

  std::unique_ptr<WeightStore> inner_;
  WeightEdit edit_;
  mutable std::map<std::string, OpenWeight> edited_;
};

}  // namespace

std::unique_ptr<Backend> with_route_hook(std::unique_ptr<Backend> backend, RouteHook hook) {
  return std::make_unique<HookedBackend>(std::move(backend), std::move(hook));
}

std::unique_ptr<WeightStore> with_edit(std::unique_ptr<WeightStore> store, WeightEdit edit) {
  return std::make_unique<EditedStore>(std::move(store), std::move(edit));
}

}  // namespace baleen::test
