#pragma once

#include <functional>
#include <memory>

#include "bench/arrays.h"

namespace baleen {

// NVIDIA's library of products, found at run time, as a yardstick for a CUDA back end.
class CublasLt {
 public:
  // `borrow` sends a stream's work to a cudaStream_t. Throws Error if the library is missing.
  CublasLt(Backend& backend, void (*borrow)(Stream&, void*));
  ~CublasLt();

  // The only one that its products run on.
  Stream& stream() const;

  // A weight as the library takes it.
  struct Weight {
    WeightShape shape;
    const std::byte* values = nullptr;
    const float* scales = nullptr;
  };
  static Weight copy(Arrays& arrays, const WeightSource& source);
  static Weight copy(Arrays& arrays, Stream& stream, const Weight& weight);

  // Returns what enqueues out = input * weight^T with the library's first choice of kernel, or nothing if it
  // has none. FP8 takes the codes, with the same blocks of scales, and rows in fours.
  std::function<void(const Weight&)> prepare(Arrays& arrays, const Operand& input, const Weight& like,
                                             const Matrix& out) const;

 private:
  struct Library;
  std::shared_ptr<Library> library_;
};

}  // namespace baleen
