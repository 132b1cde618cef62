#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "audit/audit.h"

namespace baleen::audit {

// Both sides round, and at different points. These are a few times what correct back ends differ by.
inline constexpr Distance kExact = {0, 0};
inline constexpr Distance kF32 = {1e-3, 1e-4};
inline constexpr Distance kOneRounding = {0.02, 0.004};
inline constexpr Distance kManyRoundings = {0.1, 0.015};
// A value that is quantized on the way may land on the next code.
inline constexpr Distance kRequantized = {0.4, 0.03};

struct Output {
  std::vector<double> values;
  Distance limit;
};

// Where one case runs on one back end. The same calls with the same seed give the same inputs on any other.
class Desk {
 public:
  Desk(Backend& backend, uint64_t seed) : backend_(backend), state_(mix64(seed)) {}

  Backend& backend() { return backend_; }
  Stream& stream() { return *stream_; }

  uint64_t bits() { return mix64(state_++); }
  int below(int limit) { return static_cast<int>(bits() % limit); }
  std::vector<float> numbers(size_t count, float low, float high);

  // Device memory, which lasts as long as the desk. What is not given is all NaNs.
  std::span<std::byte> bytes(size_t count);
  Matrix blank(int rows, int cols, DType dtype = DType::kBf16);
  Matrix matrix(const std::vector<float>& values, int rows, DType dtype = DType::kBf16);
  Matrix random(int rows, int cols, DType dtype = DType::kBf16);  // with a variance of one
  Operand blank_operand(int rows, int cols);                      // with room for codes
  template <class T>
  T* array(const std::vector<T>& values) {
    return static_cast<T*>(place(values.data(), values.size() * sizeof(T)));
  }

  // A product with it keeps the size of its input.
  WeightSource weight(const WeightShape& shape);

  template <class T>
  std::vector<T> read(const T* device, size_t count) {
    std::vector<T> host(count);
    stream_->download(host.data(), device, count * sizeof(T));
    stream_->synchronize();
    return host;
  }

  // These note a result for the comparison.
  void keep(std::vector<double> values, Distance limit) { outputs_.push_back({std::move(values), limit}); }
  void keep(const Matrix& matrix, Distance limit);
  template <class T>
  void keep_integers(const T* device, size_t count) {
    const std::vector<int32_t> words =
        read(reinterpret_cast<const int32_t*>(device), count * sizeof(T) / sizeof(int32_t));
    keep({words.begin(), words.end()}, kExact);
  }
  const std::vector<Output>& outputs() const { return outputs_; }

 private:
  void* place(const void* host, size_t count);

  Backend& backend_;
  std::unique_ptr<Stream> stream_ = backend_.make_stream();
  uint64_t state_;
  std::vector<Buffer> buffers_;
  std::vector<Output> outputs_;
};

}  // namespace baleen::audit
