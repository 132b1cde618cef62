#pragma once

#include <memory>
#include <span>

#include "backend/cuda/products/weights.h"
#include "backend/cuda/runtime/memory.h"

namespace baleen::cuda {

// Moves weights to the device, into the layout of weights.h. Up to 16 threads each read 2 MiB at a time into
// page-locked memory, from where a kernel takes the rows to their tiles.
class Packer {
 public:
  explicit Packer(DeviceMemory& memory);
  ~Packer();

  std::unique_ptr<DeviceMatrix> pack_matrix(const WeightSource& source);
  std::unique_ptr<PackedMlps> pack_mlps(std::span<const MlpSource> sources);

  DeviceMemory& memory() { return memory_; }

 private:
  class Workers;
  DeviceMemory& memory_;
  std::unique_ptr<Workers> workers_;
};

}  // namespace baleen::cuda
