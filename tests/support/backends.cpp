#include "support/backends.h"

#include <cstdlib>
#include <string_view>

#include "backend/reference/reference.h"
#include "core/error.h"
#include "support/ranks.h"
#ifdef BALEEN_HAS_CPU
#include "backend/cpu/cpu.h"
#endif
#ifdef BALEEN_HAS_CUDA
#include "backend/cuda/cuda.h"
#endif

namespace baleen::test {

std::vector<std::string> tuned_backends() {
  std::vector<std::string> names;
#ifdef BALEEN_HAS_CPU
  names.emplace_back("cpu");
#endif
#ifdef BALEEN_HAS_CUDA
  names.emplace_back("cuda");
#endif
  return names;
}

std::vector<std::string> all_backends() {
  std::vector<std::string> names;
  names.emplace_back("reference");
  for (const std::string& name : tuned_backends()) names.push_back(name);
  return names;
}

std::vector<std::string> tuned_kernels() {
  std::vector<std::string> names = tuned_backends();
#ifdef BALEEN_HAS_CPU
  const std::vector<std::string> sets = cpu_kernel_sets();
  for (size_t i = 1; i < sets.size(); ++i) names.push_back("cpu_" + sets[i]);
#endif
  return names;
}

std::optional<std::string> why_unavailable(const std::string& name) {
  if (name != "cuda") return std::nullopt;
#ifdef BALEEN_HAS_CUDA
  prepare_cuda_for_ranks();
  return why_no_cuda_device();
#else
  return "this build has no CUDA back end";
#endif
}

KernelChoice gpu_kernels() {
  const char* name = std::getenv("BALEEN_KERNEL_SET");
  return name != nullptr && std::string_view(name) == "portable" ? KernelChoice::kPortable
                                                                 : KernelChoice::kAuto;
}

std::unique_ptr<Backend> make_backend(const std::string& name, [[maybe_unused]] int threads) {
  if (name == "reference") return make_reference_backend();
#ifdef BALEEN_HAS_CPU
  if (name == "cpu") return make_cpu_backend(threads);
  if (name.starts_with("cpu_")) return make_cpu_backend(threads, name.substr(4));
#endif
#ifdef BALEEN_HAS_CUDA
  if (name == "cuda") return make_cuda_backend(0, gpu_kernels());
#endif
  fail("this build has no back end named '{}'", name);
}

void skip_unless_available(const std::string& name) {
  const std::optional<std::string> reason = why_unavailable(name);
  if (!reason) return;
  const char* required = std::getenv("BALEEN_REQUIRE_GPU");
  if (required != nullptr && std::string_view(required) == "1") FAIL() << *reason;
  GTEST_SKIP() << *reason;
}

Backend& BackendTest::backend() {
  if (!backend_) backend_ = make_backend(GetParam(), 3);
  return *backend_;
}

Backend& BackendTest::twin() {
  if (GetParam() == "reference") return backend();
  if (!twin_) twin_ = std::move(open_ranks(GetParam(), GetParam() == "cuda" ? 8 : 1).back());
  return *twin_;
}

Backend& BackendTest::reference() {
  if (!reference_) reference_ = make_reference_backend();
  return *reference_;
}

}  // namespace baleen::test
