#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "backend/cuda/kernel_choice.h"
#include "core/layout.h"
#include "ops/backend.h"
#include "server/log.h"

namespace baleen {

enum class DeviceChoice : uint8_t { kAuto, kCpu, kCuda, kHip };

struct Audit;
struct ModelOptions;
using Backends = std::vector<std::unique_ptr<Backend>>;

// The only place that names a back end: one for each of these ranks. kAuto takes GPUs if there are any, and
// otherwise says why it takes the CPU. A GPU that the project has not been tested on must first pass the
// short audit.
Backends open_backends(const ModelOptions& options, Range ranks, const Log& log);

// The long audit of the device that those would be on.
Audit audit_device(const ModelOptions& options, const Log& log);

// What --device calls the GPUs of this choice: "cuda" or "hip".
std::string_view gpu_device_name(DeviceChoice choice);

// The memory of each GPU that this choice would use. Throws Error if it asks for one and there is none.
std::vector<size_t> usable_gpus(DeviceChoice choice, const Log& log);

// What a GPU's back end would need, with no GPU and no CUDA.
std::unique_ptr<Sizing> absent_gpu();

}  // namespace baleen
