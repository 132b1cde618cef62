#pragma once

#include <optional>

#include "bench/kernels/cublaslt.h"
#include "bench/kernels/shapes.h"
#include "bench/speed_options.h"

namespace baleen {

// One call of an operation, with all its kernels.
struct KernelCase {
  std::string model;
  std::string operation;
  std::string shape;
  int rows = 0;      // of the call, or of each expert; 0 for experts that get one token's picks
  double bytes = 0;  // that it must read and write
  double flops = 0;
  bool fp8 = false;  // they are products of 8-bit values
  double tolerance = 0.01;

  double seconds = 0;
  double error = 0;  // of some of its results against their formula, relative to their size
  std::optional<double> library_seconds;

  bool right() const { return error <= tolerance; }
  double bound_seconds(const Ceilings& ceilings) const {
    return std::max(bytes / ceilings.read_bytes_per_second,
                    flops / (fp8 ? ceilings.fp8_flops : ceilings.bf16_flops));
  }
};

struct KernelsBenchResult {
  DeviceTraits device;
  Ceilings ceilings;
  std::vector<KernelCase> cases;
};

// Throws Error if the options are at fault.
void check_kernels_bench(const KernelsBenchOptions& options);
// `library` may be null.
KernelsBenchResult bench_kernels(Backend& backend, std::span<const LayerShapes> shapes,
                                 const KernelsBenchOptions& options, const CublasLt* library);

std::string to_table(const KernelsBenchResult& result);
std::string to_json(const KernelsBenchResult& result);

}  // namespace baleen
