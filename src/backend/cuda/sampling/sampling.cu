// A cluster of eight blocks takes a row, and keeps it in shared memory. A greedy row costs one exchange
// within the cluster, and a row with only a temperature two. Top-k and alternatives each add a radix
// selection.

#include "backend/cuda/sampling/sampling.h"

#include "backend/cuda/ptx/barrier.cuh"
#include "backend/cuda/sampling/row.cuh"
#include "backend/cuda/sizes/sampling.h"

namespace baleen::cuda {
namespace sampling {
namespace {

constexpr int kVector = 4;

struct Cluster {
  static constexpr int kCount = 8;

  static __device__ __forceinline__ uint32_t rank() { return cluster_rank(); }
  static __device__ __forceinline__ void sync() { cluster_sync(); }
  template <class T>
  static __device__ __forceinline__ T& at(T& mine, uint32_t block) {
    T* theirs = nullptr;
    asm("mapa.u64 %0, %1, %2;" : "=l"(theirs) : "l"(&mine), "r"(block));
    return *theirs;
  }
};

constexpr int slice_length(int vocabulary) {
  return round_up(ceil_div(vocabulary, Cluster::kCount), kVector);
}
static_assert(sizeof(Shared<Cluster>) + slice_length(kMaxVocabulary) * sizeof(float) <= kMaxSharedBytes);

// In shared memory.
struct KeptSlice {
  float* values;
  TokenId first;
  int count;
  int length;  // of every slice but the last ones

  __device__ __forceinline__ float own_value(TokenId token) const { return values[token - first]; }
  __device__ __forceinline__ float value_anywhere(TokenId token) const {
    return Cluster::at(values[token % length], token / length);
  }

  template <class Visit>
  __device__ __forceinline__ void for_each(Visit visit) const {
#pragma unroll 4
    for (int i = threadIdx.x; i < count; i += kThreads) visit(values[i], first + i);
  }

  __device__ __forceinline__ Standing load(const float* logits, float scale) const;
  __device__ __forceinline__ Standing adjust(const Adjustments& adjustments) const;
};

__device__ __forceinline__ Standing KeptSlice::load(const float* logits, float scale) const {
  Leader leader;
  bool finite = true;
  const auto take = [&](float logit, int i) {
    const float value = logit * scale;
    finite &= isfinite(value);
    leader.consider(value, first + i);
    return value;
  };
  // A batch of loads is in flight before the first is used.
  constexpr int kAtOnce = 8;
  const auto* vectors = reinterpret_cast<const float4*>(logits + first);
  const int vector_count = count / kVector;
  for (int start = threadIdx.x; start < vector_count; start += kAtOnce * kThreads) {
    float4 loaded[kAtOnce];
#pragma unroll
    for (int j = 0; j < kAtOnce; ++j) loaded[j] = vectors[min(start + j * kThreads, vector_count - 1)];
#pragma unroll
    for (int j = 0; j < kAtOnce; ++j) {
      const int i = (start + j * kThreads) * kVector;
      if (i >= vector_count * kVector) break;
      const auto [a, b, c, d] = loaded[j];
      *reinterpret_cast<float4*>(values + i) = {take(a, i), take(b, i + 1), take(c, i + 2), take(d, i + 3)};
    }
  }
  const int rest = vector_count * kVector + threadIdx.x;
  if (rest < count) values[rest] = take(logits[first + rest], rest);
  return finite ? leader.standing() : kNotFinite;
}

__device__ __forceinline__ Standing KeptSlice::adjust(const Adjustments& adjustments) const {
  for (int b = threadIdx.x; b < adjustments.row.bias_count; b += kThreads) {
    const TokenBias bias = adjustments.biases[b];
    const int i = bias.token - first;
    if (i >= 0 && i < count) values[i] += bias.bias;
  }
  __syncthreads();
  Leader leader;
  for_each([&](float& value, TokenId token) {
    value = adjustments.after_bias(value, token);
    leader.consider(value, token);
  });
  return leader.standing();
}

__global__ void __launch_bounds__(kThreads, 2) sample_kernel(const __grid_constant__ SampleArgs args) {
  __shared__ Shared<Cluster> shared;
  extern __shared__ __align__(16) float slice_values[];
  let_next_kernel_start();
  if (threadIdx.x == 0) shared.alternative_count = 0;
  Team<Cluster> team(shared.team);
  const int length = slice_length(args.logits.cols);
  const TokenId first = cluster_rank() * length;
  const KeptSlice slice = {slice_values, first, max(min(args.logits.cols - first, length), 0), length};
  sample_row(team, shared, slice, args, blockIdx.x / Cluster::kCount);
}

}  // namespace
}  // namespace sampling

void sample(Queue& queue, const SampleArgs& args) {
  using namespace sampling;
  require_supported(args.logits.cols);
  queue.launch("sample", sample_kernel,
               {.grid = dim3(args.logits.rows * Cluster::kCount),
                .block = kThreads,
                .shared_bytes = slice_length(args.logits.cols) * sizeof(float),
                .cluster = Cluster::kCount},
               args);
}

}  // namespace baleen::cuda
