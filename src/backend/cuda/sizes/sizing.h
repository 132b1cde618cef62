#pragma once

// The CUDA back end's Sizing. This folder is plain C++ and always built, so any machine can plan for a GPU.

#include <string>
#include <utility>

#include "backend/cuda/sizes/attention.h"
#include "backend/cuda/sizes/products.h"
#include "backend/cuda/sizes/sampling.h"
#include "ops/sizing.h"

namespace baleen::cuda {

// `Interface` is Sizing, or the Backend that extends it.
template <class Interface = Sizing>
class Sizes : public Interface {
 public:
  explicit Sizes(std::string name)
      : traits_{.backend = "cuda",
                .name = std::move(name),
                .kernels = "sm_90a",
                .graphs = true,
                .fast_fp8 = true} {}
  explicit Sizes(DeviceTraits traits) : traits_(std::move(traits)) {}

  const DeviceTraits& traits() const final { return traits_; }

  size_t packed_bytes(const WeightShape& shape) const final { return cuda::packed_bytes(shape); }
  size_t packed_bytes(const MlpShape& shape) const final { return cuda::packed_bytes(shape); }
  size_t packed_bytes(const LatentShape& shape) const final { return cuda::packed_bytes(shape); }

  size_t linear_scratch_bytes(const WeightShape& shape, int rows) const final {
    return cuda::linear_scratch_bytes(shape, rows);
  }
  size_t mlp_scratch_bytes(const MlpShape& shape, int rows) const final {
    return cuda::mlp_scratch_bytes(shape, rows);
  }
  size_t experts_scratch_bytes(const MlpShape& shape, int rows, int picks_per_row) const final {
    return cuda::experts_scratch_bytes(shape, rows, picks_per_row);
  }
  size_t attention_scratch_bytes(const LatentShape& shape, const StepLimits& limits) const final {
    return cuda::attention_scratch_bytes(shape, limits);
  }
  size_t attention_scratch_bytes(const GroupedShape& shape, const StepLimits& limits) const final {
    return cuda::attention_scratch_bytes(shape, limits);
  }
  size_t attention_scratch_bytes(const CompressedShape& shape, const StepLimits& limits) const final {
    return cuda::attention_scratch_bytes(shape, limits);
  }
  size_t attention_scratch_bytes(const IndexerShape& shape, const StepLimits& limits) const final {
    return cuda::attention_scratch_bytes(shape, limits);
  }
  size_t sample_scratch_bytes(int vocabulary, int /*rows*/) const final {
    sampling::require_supported(vocabulary);
    return 0;
  }

 private:
  DeviceTraits traits_;
};

}  // namespace baleen::cuda
