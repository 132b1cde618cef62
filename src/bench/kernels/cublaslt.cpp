// The few declarations that are needed stand here, so that building takes none of the library's headers.

#include "bench/kernels/cublaslt.h"

#include <dlfcn.h>

#include "core/error.h"
#include "core/units.h"

namespace baleen {
namespace {

constexpr const char* kFile = "libcublasLt.so.13";
constexpr size_t kWorkspaceBytes = 32 * kMiB;
constexpr uintptr_t kThreadsOwnStream = 2;

constexpr int kF32 = 0, kBf16 = 14, kFp8 = 28, kComputeInF32 = 68, kTransposed = 1;
constexpr int kOperationOfA = 3, kScalesOfA = 17, kScalesOfB = 18, kScalingOfA = 31, kScalingOfB = 32;
constexpr int kScaleForRuns = 4, kScaleForBlocks = 5, kMostWorkspace = 1;

struct Choice {
  uint64_t algorithm[8];
  size_t workspace_bytes;
  int status;
  float waves;
  int reserved[4];
};

// Scales of FP8 weights come in rows of a multiple of four.
size_t scale_pitch(const WeightShape& shape) { return round_up(shape.scale_cols(), 4); }

}  // namespace

struct CublasLt::Library {
  // Every function returns zero for success.
  template <class... Args>
  int attempt(const char* name, Args... args) const {
    const auto function = reinterpret_cast<int (*)(Args...)>(dlsym(file, name));
    require(function != nullptr, "{} has no {}", kFile, name);
    return function(args...);
  }
  template <class... Args>
  void call(const char* name, Args... args) const {
    const int status = attempt(name, args...);
    require(status == 0, "{} failed with the status {}", name, status);
  }

  // cublasLtKINDCreate.
  template <class... Args>
  std::shared_ptr<void> create(const std::string& kind, Args... args) const {
    void* object = nullptr;
    call(("cublasLt" + kind + "Create").c_str(), &object, args...);
    return {object, reinterpret_cast<int (*)(void*)>(dlsym(file, ("cublasLt" + kind + "Destroy").c_str()))};
  }
  template <class T>
  void set(const std::shared_ptr<void>& product, int attribute, T value) const {
    call("cublasLtMatmulDescSetAttribute", product.get(), attribute, &value, sizeof(T));
  }

  void* file = nullptr;
  std::shared_ptr<void> handle;
  std::unique_ptr<Stream> stream;
  Buffer workspace;
};

CublasLt::CublasLt(Backend& backend, void (*borrow)(Stream&, void*)) : library_(std::make_shared<Library>()) {
  library_->file = dlopen(kFile, RTLD_NOW | RTLD_LOCAL);
  if (library_->file == nullptr) fail("{}", dlerror());
  library_->workspace = backend.allocate(kWorkspaceBytes);
  library_->handle = library_->create("");
  library_->stream = backend.make_stream();
  borrow(*library_->stream, std::bit_cast<void*>(kThreadsOwnStream));
}

CublasLt::~CublasLt() = default;

Stream& CublasLt::stream() const { return *library_->stream; }

CublasLt::Weight CublasLt::copy(Arrays& arrays, const WeightSource& source) {
  const WeightShape& shape = source.shape;
  std::vector<std::byte> values(shape.rows * shape.row_bytes());
  source.read_rows(0, shape.rows, values.data());
  std::vector<float> scales(shape.scale_rows() * scale_pitch(shape));
  for (int row = 0; row < shape.scale_rows(); ++row)
    source.read_scales(row, 1, 0, shape.scale_cols(), &scales[row * scale_pitch(shape)]);
  return {shape, arrays.copy(values), arrays.copy(scales)};
}

CublasLt::Weight CublasLt::copy(Arrays& arrays, Stream& stream, const Weight& weight) {
  const size_t bytes = weight.shape.rows * weight.shape.row_bytes();
  auto* values = arrays.take<std::byte>(bytes);
  stream.copy(values, weight.values, bytes);
  stream.synchronize();
  return {weight.shape, values, weight.scales};
}

// The library's matrices lie by columns, so the weight is its A, transposed, and the input its B.
std::function<void(const CublasLt::Weight&)> CublasLt::prepare(Arrays& arrays, const Operand& input,
                                                               const Weight& like, const Matrix& out) const {
  const Library& lt = *library_;
  const bool fp8 = input.quantized();
  const Matrix& rows = fp8 ? input.codes : input.values;
  const auto layout = [&](int type, uint64_t width, uint64_t count, int64_t stride) {
    return lt.create("MatrixLayout", type, width, count, stride);
  };
  const auto a = layout(fp8 ? kFp8 : kBf16, rows.cols, out.cols, rows.cols);
  const auto b = layout(fp8 ? kFp8 : kBf16, rows.cols, rows.rows, rows.stride);
  const auto d = layout(kBf16, out.cols, rows.rows, out.stride);
  const auto product = lt.create("MatmulDesc", kComputeInF32, kF32);
  lt.set(product, kOperationOfA, kTransposed);
  if (fp8) {
    const Matrix& scales = input.scales;
    const std::vector<float> by_rows =
        arrays.read(scales.row<float>(0), static_cast<size_t>(scales.rows) * scales.stride);
    std::vector<float> by_runs;
    for (int run = 0; run < scales.cols; ++run) {
      for (size_t row = 0; row < static_cast<size_t>(scales.rows); ++row)
        by_runs.push_back(by_rows[row * scales.stride + run]);
    }
    lt.set(product, kScalingOfA, kScaleForBlocks);
    lt.set(product, kScalingOfB, kScaleForRuns);
    lt.set(product, kScalesOfA, static_cast<const void*>(like.scales));
    lt.set(product, kScalesOfB, static_cast<const void*>(arrays.copy(by_runs)));
  }

  const auto preference = lt.create("MatmulPreference");
  lt.call("cublasLtMatmulPreferenceSetAttribute", preference.get(), kMostWorkspace, &kWorkspaceBytes,
          sizeof(size_t));
  Choice choice{};
  int found = 0;
  const int status = lt.attempt("cublasLtMatmulAlgoGetHeuristic", lt.handle.get(), product.get(), a.get(),
                                b.get(), d.get(), d.get(), preference.get(), 1, &choice, &found);
  if (status != 0 || found == 0) return {};
  return [=, library = library_](const Weight& weight) {
    const float one = 1;
    const float zero = 0;
    library->call("cublasLtMatmul", library->handle.get(), product.get(), &one, weight.values, a.get(),
                  rows.data, b.get(), &zero, out.data, d.get(), out.data, d.get(), choice.algorithm,
                  library->workspace.get(), kWorkspaceBytes, kThreadsOwnStream);
  };
}

}  // namespace baleen
