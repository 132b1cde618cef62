#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "ops/sizing.h"
#include "ops/stream.h"

namespace baleen {

class DeviceLink;  // ops/device_link.h
struct LinkMeeting;

// Memory aligned to 1,024 bytes, with undefined contents, freed with its last owner.
using Buffer = std::shared_ptr<std::byte[]>;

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
class Backend : public Sizing {
 public:
  virtual MemoryUse memory() const = 0;
  virtual Ceilings measure_ceilings() = 0;

  // The streams of every back end that was opened together with this one can reach both kinds of memory.
  virtual Buffer allocate(size_t bytes) = 0;
  virtual Buffer allocate_host(size_t bytes) = 0;
  virtual std::unique_ptr<Stream> make_stream() = 0;
  // For uploads and downloads alone, on another thread and beside the rank's steps.
  virtual std::unique_ptr<Stream> make_copy_stream() { return make_stream(); }
  // Where each head's entries of `width` channels lie in a page of grouped attention.
  virtual std::vector<HeadStripe> head_stripes(const PagedCache& cache, int heads, int width) const = 0;
  // Waits for one device of every other node to do the same. Null where device memory is the host's own.
  virtual std::shared_ptr<DeviceLink> open_link(const LinkMeeting& /*meeting*/) { return nullptr; }

  // Packing reads its sources on as many threads as pay, holds little host memory beside the result, keeps
  // the stored width, and is finished on return. The MLPs of one call have one shape and one dtype.
  virtual std::unique_ptr<PackedMatrix> pack_matrix(const WeightSource& source) = 0;
  virtual std::unique_ptr<PackedMlps> pack_mlps(std::span<const MlpSource> sources) = 0;
  virtual std::unique_ptr<PackedLatent> pack_latent(const LatentShape& shape,
                                                    const WeightSource& up_projection) = 0;
};

}  // namespace baleen
