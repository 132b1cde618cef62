#include "bench/kernels/kernels_bench.h"
#include "cli/commands.h"

#ifdef BALEEN_HAS_CUDA
#include "backend/cuda/cuda.h"
#endif

namespace baleen {
namespace {

std::unique_ptr<CublasLt> open_library([[maybe_unused]] Backend& backend, [[maybe_unused]] const Log& log) {
#ifdef BALEEN_HAS_CUDA
  if (backend.traits().backend != "cuda") return nullptr;
  try {
    return std::make_unique<CublasLt>(backend, borrow_cuda_stream);
  } catch (const Error& error) {
    log.warn("cuBLASLt is left out: {}", error.what());
  }
#endif
  return nullptr;
}

}  // namespace

void run_bench_kernels(Settings settings, const Log& log) {
  const KernelsBenchOptions& options = settings.kernels;
  try {
    check_kernels_bench(options);
  } catch (const Error& error) {
    misuse("{}", error.what());
  }
  const Backends backends = open_backends(settings.model, {0, 1}, log);
  Backend& backend = *backends.front();
  const std::unique_ptr<CublasLt> library = options.library ? open_library(backend, log) : nullptr;
  const KernelsBenchResult result =
      bench_kernels(backend, shapes_named(options.shapes, backend.traits()), options, library.get());
  print_report(result, settings);
  const auto wrong = std::ranges::find_if_not(result.cases, &KernelCase::right);
  if (wrong != result.cases.end())
    fail("{} at {} gave a wrong result, with an error of {:.2g} where {} is allowed", wrong->operation,
         wrong->shape, wrong->error, wrong->tolerance);
}

}  // namespace baleen
