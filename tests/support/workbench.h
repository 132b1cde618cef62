#pragma once

#include <memory>
#include <vector>

#include "ops/backend.h"
#include "support/host_matrix.h"

namespace baleen::test {

// Device memory for calling operations, laid out to expose their mistakes. Every byte that a test did not set
// is 0xFF, which is a NaN in every dtype. Every block lies between guards, and matrices are column slices of
// wider ones with rows that are only 16-byte aligned. Memory lives as long as the workbench.
class Workbench {
 public:
  enum class Access { kReadOnly, kWritable };

  explicit Workbench(Backend& backend);
  ~Workbench();

  Stream& stream() { return *stream_; }
  DType activation() const { return backend_.traits().activation_dtype; }

  Matrix input(const HostMatrix& values, DType dtype, Access access = Access::kReadOnly);
  Matrix output(int rows, int cols, DType dtype);
  Operand input_operand(const HostMatrix& values, bool quantized);
  Operand output_operand(int rows, int cols, bool quantized);
  Scratch scratch(size_t bytes);

  template <class T>
  T* array(const std::vector<T>& values, Access access = Access::kReadOnly) {
    return static_cast<T*>(place_array(values.data(), values.size() * sizeof(T), access));
  }
  template <class T>
  T* output_array(size_t count) {
    return static_cast<T*>(place_array(nullptr, count * sizeof(T), Access::kWritable));
  }

  // Both finish() first.
  HostMatrix read(const Matrix& matrix);
  template <class T>
  std::vector<T> read(const T* device, size_t count) {
    std::vector<T> host(count);
    finish();
    download(host.data(), device, count * sizeof(T));
    return host;
  }

  // Waits for the stream, and fails the test if a guard, a gap between rows or a read-only input has changed.
  void finish();

 private:
  struct Block;

  Matrix place_matrix(const HostMatrix* values, Matrix shape, size_t row_alignment, Access access);
  void* place_array(const void* host, size_t bytes, Access access);
  std::byte* place(Block block);
  void download(void* host, const void* device, size_t bytes);

  Backend& backend_;
  std::unique_ptr<Stream> stream_;
  std::vector<Block> blocks_;
};

}  // namespace baleen::test
