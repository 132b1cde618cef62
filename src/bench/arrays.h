#pragma once

#include <span>
#include <vector>

#include "ops/backend.h"

namespace baleen {

// Between -largest and largest.
std::vector<std::byte> random_values(DType dtype, size_t count, float largest, uint64_t seed = 0);

// A benchmark's arrays on a device, which live as long as this does. Every call has ended when it returns.
class Arrays {
 public:
  static constexpr int kDistinctRows = 61;

  Arrays(Backend& backend, Stream& stream) : backend_(backend), stream_(stream) {}

  template <class T>
  T* take(size_t count) {
    return reinterpret_cast<T*>(
        buffers_.emplace_back(backend_.allocate(std::max<size_t>(count * sizeof(T), 1))).get());
  }
  template <class T>
  T* zeros(size_t count) {
    return copy(std::vector<std::byte>(std::min<size_t>(count * sizeof(T), 1 << 20)), take<T>(count),
                count * sizeof(T));
  }
  template <class T>
  T* copy(const std::vector<T>& values) {
    return copy(values, take<T>(values.size()), values.size() * sizeof(T));
  }
  Scratch scratch(size_t bytes) { return {take<std::byte>(bytes), bytes}; }

  // It holds NaNs.
  Matrix matrix(DType dtype, int rows, int cols);
  // Row r is row r % `distinct`, and no other call gives the same.
  void randomize(const Matrix& matrix, float largest, int distinct = kDistinctRows);
  Matrix random(DType dtype, int rows, int cols, float largest, int distinct = kDistinctRows);
  // Random activations.
  Operand operand(int rows, int cols, bool quantized);
  // With values that are finite in any layout of a cache of this type.
  void randomize_cache(void* cache, DType dtype, size_t bytes);
  // Repeats the first `period` bytes until there are so many.
  void repeat(void* data, size_t period, size_t bytes);

  template <class T>
  std::vector<T> read(const T* from, size_t count) {
    std::vector<T> values(count);
    stream_.download(values.data(), from, count * sizeof(T));
    stream_.synchronize();
    return values;
  }
  std::vector<float> read_row(const Matrix& matrix, int row);
  // As a product with FP8 weights sees it.
  std::vector<float> read_row(const Operand& operand, int row);

 private:
  // Over and over, if `bytes` is more than they have.
  template <class Value, class T>
  T* copy(const std::vector<Value>& values, T* to, size_t bytes) {
    const size_t period = std::min(values.size() * sizeof(Value), bytes);
    stream_.upload(to, values.data(), period);
    repeat(to, period, bytes);
    return to;
  }

  Backend& backend_;
  Stream& stream_;
  std::vector<Buffer> buffers_;
  uint64_t seeds_ = 0;
};

}  // namespace baleen
