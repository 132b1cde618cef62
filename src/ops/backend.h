#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

#include "ops/stream.h"

namespace baleen {

class DeviceLink;  // ops/device_link.h
struct LinkMeeting;

// Memory aligned to 1,024 bytes, with undefined contents, freed with its last owner.
using Buffer = std::shared_ptr<std::byte[]>;

struct DeviceTraits {
  std::string backend;  // "cpu" or "cuda"
  std::string name;     // for people: the processor or the card
  std::string kernels;  // the instruction set in use, which is part of the numerics identity
  DType activation_dtype = DType::kBf16;
  bool host_memory = false;  // device memory is the host's own
  bool graphs = false;
  bool fast_fp8 = false;  // FP8 activations are faster here than BF16
};

struct MemoryUse {
  size_t total_bytes = 0;
  size_t free_bytes = 0;
};

// The most that the hardware does, measured now.
struct Ceilings {
  double read_bytes_per_second = 0;
  double bf16_flops = 0;  // products of BF16 values, by the fastest means that this device has
  double fp8_flops = 0;   // likewise, and equal to the above where FP8 is widened first
};

// One rank's device, or its share of one. It outlives everything that it makes. Failures throw Error.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual const DeviceTraits& traits() const = 0;
  virtual MemoryUse memory() const = 0;
  virtual Ceilings measure_ceilings() = 0;

  // The streams of every back end that was opened together with this one can reach both kinds of memory.
  virtual Buffer allocate(size_t bytes) = 0;
  virtual Buffer allocate_host(size_t bytes) = 0;
  virtual std::unique_ptr<Stream> make_stream() = 0;
  // Waits for one device of every other node to do the same. Null where device memory is the host's own.
  virtual std::shared_ptr<DeviceLink> open_link(const LinkMeeting& /*meeting*/) { return nullptr; }

  // Packing reads its sources on as many threads as pay, holds little host memory beside the result, keeps
  // the stored width, and is finished on return. The MLPs of one call have one shape and one dtype.
  virtual std::unique_ptr<PackedMatrix> pack_matrix(const WeightSource& source) = 0;
  virtual std::unique_ptr<PackedMlps> pack_mlps(std::span<const MlpSource> sources) = 0;
  virtual std::unique_ptr<PackedLatent> pack_latent(const LatentShape& shape,
                                                    const WeightSource& up_projection) = 0;

  // The device memory that packing will take, known before a weight is read.
  virtual size_t packed_bytes(const WeightShape& shape) const = 0;
  virtual size_t packed_bytes(const MlpShape& shape) const = 0;
  virtual size_t packed_bytes(const LatentShape& shape) const = 0;

  // Scratch that is enough for any call with up to this many rows, quantized or not.
  virtual size_t linear_scratch_bytes(const WeightShape& shape, int rows) const = 0;
  virtual size_t mlp_scratch_bytes(const MlpShape& shape, int rows) const = 0;
  virtual size_t experts_scratch_bytes(const MlpShape& shape, int rows, int picks_per_row) const = 0;
  virtual size_t attention_scratch_bytes(const LatentShape& shape, const StepLimits& limits) const = 0;
  virtual size_t attention_scratch_bytes(const GroupedShape& shape, const StepLimits& limits) const = 0;
  virtual size_t sample_scratch_bytes(int vocabulary, int rows) const = 0;
};

}  // namespace baleen
