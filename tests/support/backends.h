#pragma once

// The back ends of this build by name ("reference", "cpu", "cuda"), and a fixture that runs a test on each.

#include <gtest/gtest.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "backend/cuda/kernel_choice.h"
#include "ops/backend.h"

namespace baleen::test {

std::vector<std::string> tuned_backends();
std::vector<std::string> all_backends();
// The tuned back ends, and the CPU's again on each slower instruction set that runs here, as in "cpu_sse2".
std::vector<std::string> tuned_kernels();

// Why a back end that was built cannot run on this machine.
std::optional<std::string> why_unavailable(const std::string& name);

// What BALEEN_KERNEL_SET asks of a GPU, as it does of the program.
KernelChoice gpu_kernels();

// Only the CPU back end has threads.
std::unique_ptr<Backend> make_backend(const std::string& name, int threads = 2);

// Call from SetUp. Skips the test where the back end cannot run, or fails it if BALEEN_REQUIRE_GPU=1.
void skip_unless_available(const std::string& name);

// Its parameter is the name of a back end, which is also the end of the test's name.
class BackendTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override { skip_unless_available(GetParam()); }

  Backend& backend();
  // Must give the same bits as backend(): on the CPU it has another number of threads.
  Backend& twin();
  Backend& reference();

 private:
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<Backend> twin_;
  std::unique_ptr<Backend> reference_;
};

}  // namespace baleen::test

// Instantiates a suite whose fixture is a BackendTest. Its tests are named Suite.Test/cpu and so on.
#define BALEEN_ON_BACKENDS(Suite, names)                \
  GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Suite); \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(names), [](const auto& test) { return test.param; })
#define BALEEN_ON_TUNED_BACKENDS(Suite) BALEEN_ON_BACKENDS(Suite, ::baleen::test::tuned_backends())
#define BALEEN_ON_ALL_BACKENDS(Suite) BALEEN_ON_BACKENDS(Suite, ::baleen::test::all_backends())
#define BALEEN_ON_TUNED_KERNELS(Suite) BALEEN_ON_BACKENDS(Suite, ::baleen::test::tuned_kernels())
