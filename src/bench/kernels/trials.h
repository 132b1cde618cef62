#pragma once

// What the operations' benchmarks share.

#include <cmath>
#include <functional>

#include "bench/kernels/kernels_bench.h"

namespace baleen::kernels {

// Compares results with what they should be.
class Mismatch {
 public:
  void add(double got, double wanted) {
    errors_ += (got - wanted) * (got - wanted);
    sizes_ += wanted * wanted;
  }
  double relative() const { return std::sqrt(errors_ / sizes_); }

 private:
  double errors_ = 0;
  double sizes_ = 0;
};

// Up to `most` of the numbers below `count`, evenly spread, with the first and the last.
std::vector<int> samples_of(int count, int most);

class Trials {
 public:
  Trials(Backend& device, const KernelsBenchOptions& options, const CublasLt* peer)
      : backend(device), library(peer), options_(options), stream_(device.make_stream()) {}

  Stream& stream() const { return *stream_; }
  Arrays arrays() const { return {backend, *stream_}; }
  DType activations() const { return backend.traits().activation_dtype; }
  bool quantizes(DType weights) const { return weights == DType::kFp8 && backend.traits().fast_fp8; }

  // The user's, or else these; on the host, only those up to `most_on_host`.
  std::vector<int> loads(std::vector<int> usual, int most_on_host = 512) const;
  // How many copies of so many bytes, used in turn, no cache keeps. Small ones stay there all the same.
  static int copies_of(double bytes);

  // The seconds of one of the calls that `enqueue` makes on a stream, with the copies in turn.
  double time(Stream& on, int copies, const std::function<void(int copy)>& enqueue) const;
  // Afterwards `error` finds the results of the last copy.
  KernelCase& measure(KernelCase what, int copies, const std::function<void(int copy)>& enqueue,
                      const std::function<double()>& error);

  Backend& backend;
  const CublasLt* library;
  std::vector<KernelCase> cases;

 private:
  const KernelsBenchOptions& options_;
  std::unique_ptr<Stream> stream_;
};

void linear(Trials& trials, const LayerShapes& shapes);
void mlp(Trials& trials, const LayerShapes& shapes);
void experts(Trials& trials, const LayerShapes& shapes);
void route(Trials& trials, const LayerShapes& shapes);
void combine(Trials& trials, const LayerShapes& shapes);
void norm(Trials& trials, const LayerShapes& shapes);
void mix(Trials& trials, const LayerShapes& shapes);
void decode(Trials& trials, const LayerShapes& shapes);
void prefill(Trials& trials, const LayerShapes& shapes);
void select(Trials& trials, const LayerShapes& shapes);
void sample(Trials& trials, const LayerShapes& shapes);

}  // namespace baleen::kernels
