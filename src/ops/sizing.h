#pragma once

#include <cstddef>
#include <string>

#include "ops/moe.h"
#include "ops/sparse_attention.h"

namespace baleen {

struct DeviceTraits {
  std::string backend;  // "cpu" or "cuda"
  std::string name;     // for people: the processor or the card
  std::string kernels;  // the instruction set in use, which is part of the numerics identity
  DType activation_dtype = DType::kBf16;
  bool host_memory = false;  // device memory is the host's own
  bool graphs = false;
  bool fast_fp8 = false;  // FP8 activations are faster here than BF16
};

// What a kind of device needs for weights and operations. It is all that a memory plan asks of a back end,
// and it needs no such device to be present.
class Sizing {
 public:
  virtual ~Sizing() = default;

  virtual const DeviceTraits& traits() const = 0;

  // The device memory that packing will take, known before a weight is read.
  virtual size_t packed_bytes(const WeightShape& shape) const = 0;
  virtual size_t packed_bytes(const MlpShape& shape) const = 0;
  virtual size_t packed_bytes(const LatentShape& shape) const = 0;

  // Scratch that is enough for any call with up to this many rows, quantized or not, and with either cache.
  virtual size_t linear_scratch_bytes(const WeightShape& shape, int rows) const = 0;
  virtual size_t mlp_scratch_bytes(const MlpShape& shape, int rows) const = 0;
  virtual size_t experts_scratch_bytes(const MlpShape& shape, int rows, int picks_per_row) const = 0;
  virtual size_t attention_scratch_bytes(const LatentShape& shape, const StepLimits& limits) const = 0;
  virtual size_t attention_scratch_bytes(const GroupedShape& shape, const StepLimits& limits) const = 0;
  virtual size_t attention_scratch_bytes(const CompressedShape& shape, const StepLimits& limits) const = 0;
  virtual size_t attention_scratch_bytes(const IndexerShape& shape, const StepLimits& limits) const = 0;
  virtual size_t sample_scratch_bytes(int vocabulary, int rows) const = 0;
};

}  // namespace baleen
