#include "reference/faults.h"

#include <algorithm>
#include <map>

#include "ops/forwarding_backend.h"
#include "ops/forwarding_stream.h"

namespace baleen::test {
namespace {

class HookedStream final : public ForwardingStream {
 public:
  HookedStream(std::unique_ptr<Stream> inner, Hooks hooks)
      : ForwardingStream(std::move(inner)), hooks_(std::move(hooks)) {}

  void route(const RouteArgs& args) override { run(hooks_.route, &Stream::route, args); }
  void prepare_heads(const HeadsArgs& args) override {
    run(hooks_.prepare_heads, &Stream::prepare_heads, args);
  }
  void pool(const PoolArgs& args) override { run(hooks_.pool, &Stream::pool, args); }
  void select_keys(const SelectArgs& args) override { run(hooks_.select_keys, &Stream::select_keys, args); }
  void compressed_attention(const CompressedAttentionArgs& args) override {
    run(hooks_.compressed_attention, &Stream::compressed_attention, args);
  }
  void grouped_attention(const GroupedAttentionArgs& args) override {
    run(hooks_.grouped_attention, &Stream::grouped_attention, args);
  }
  void mix(const MixArgs& args) override { run(hooks_.mix, &Stream::mix, args); }
  void sample(const SampleArgs& args) override { run(hooks_.sample, &Stream::sample, args); }

 private:
  template <class Args>
  void run(const Hook<Args>& hook, void (Stream::*own)(const Args&), const Args& args) {
    hook ? hook(*inner_, args) : (*inner_.*own)(args);
  }

  Hooks hooks_;
};

class HookedBackend final : public ForwardingBackend {
 public:
  HookedBackend(std::unique_ptr<Backend> inner, Hooks hooks)
      : ForwardingBackend(std::move(inner)), hooks_(std::move(hooks)) {}

  std::unique_ptr<Stream> make_stream() override {
    return std::make_unique<HookedStream>(inner_->make_stream(), hooks_);
  }

 private:
  Hooks hooks_;
};

class EditedStore final : public WeightStore {
 public:
  EditedStore(std::unique_ptr<WeightStore> inner, WeightEdit edit)
      : inner_(std::move(inner)), edit_(std::move(edit)) {}

  WeightSource open(const std::string& name) const override {
    if (name.ends_with("_proj")) return inner_->open(name);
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

std::unique_ptr<Backend> with_hooks(std::unique_ptr<Backend> backend, Hooks hooks) {
  return std::make_unique<HookedBackend>(std::move(backend), std::move(hooks));
}

std::unique_ptr<WeightStore> with_edit(std::unique_ptr<WeightStore> store, WeightEdit edit) {
  return std::make_unique<EditedStore>(std::move(store), std::move(edit));
}

}  // namespace baleen::test
