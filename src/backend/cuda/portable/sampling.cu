// One block takes a row. That is too long for its shared memory, so each pass reads the logits again, from
// L2, and adjusts them again.

#include "backend/cuda/portable/portable.h"
#include "backend/cuda/sampling/row.cuh"
#include "backend/cuda/sizes/sampling.h"

namespace baleen::cuda::portable {
namespace {

using namespace sampling;

struct LoneBlock {
  static constexpr int kCount = 1;

  static __device__ __forceinline__ uint32_t rank() { return 0; }
  static __device__ __forceinline__ void sync() { __syncthreads(); }
  template <class T>
  static __device__ __forceinline__ T& at(T& mine, uint32_t /*block*/) {
    return mine;
  }
};

// A bit for each remainder of a token, set if some biased token has it.
struct BiasFilter {
  static constexpr unsigned kWords = 4096;

  uint32_t words[kWords];

  __device__ __forceinline__ uint32_t& word_of(unsigned token) { return words[token / 32 % kWords]; }
  static __device__ __forceinline__ uint32_t bit_of(unsigned token) { return 1U << token % 32; }
};

class WholeRow {
 public:
  __device__ __forceinline__ WholeRow(BiasFilter& filter, int count) : filter_(filter), count_(count) {}

  __device__ __forceinline__ Standing load(const float* logits, float scale) {
    logits_ = logits;
    scale_ = scale;
    adjusted_ = false;
    Leader leader;
    bool finite = true;
    for_each([&](float value, TokenId token) {
      finite &= isfinite(value);
      leader.consider(value, token);
    });
    return finite ? leader.standing() : kNotFinite;
  }

  __device__ __forceinline__ Standing adjust(const Adjustments& adjustments) {
    adjustments_ = adjustments;
    adjusted_ = true;
    for (unsigned i = threadIdx.x; i < BiasFilter::kWords; i += kThreads) filter_.words[i] = 0;
    __syncthreads();
    for (int b = threadIdx.x; b < adjustments.row.bias_count; b += kThreads) {
      const TokenId token = adjustments.biases[b].token;
      atomicOr(&filter_.word_of(token), BiasFilter::bit_of(token));
    }
    __syncthreads();
    Leader leader;
    for_each([&](float value, TokenId token) { leader.consider(value, token); });
    return leader.standing();
  }

  __device__ __forceinline__ float value_anywhere(TokenId token) const {
    float value = logits_[token] * scale_;
    if (!adjusted_) return value;
    if ((filter_.word_of(token) & BiasFilter::bit_of(token)) != 0) {
#pragma unroll 1
      for (int b = 0; b < adjustments_.row.bias_count; ++b) {
        if (adjustments_.biases[b].token == token) value += adjustments_.biases[b].bias;
      }
    }
    return adjustments_.after_bias(value, token);
  }
  __device__ __forceinline__ float own_value(TokenId token) const { return value_anywhere(token); }

  // Plain logits come four at a time, with several loads in flight.
  template <class Visit>
  __device__ __forceinline__ void for_each(Visit visit) const {
    constexpr int kAtOnce = 4;
    const int vectors = adjusted_ ? 0 : count_ / (4 * kAtOnce * kThreads) * kAtOnce * kThreads;
#pragma unroll 1
    for (int first = threadIdx.x; first < vectors; first += kAtOnce * kThreads) {
      float4 loaded[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i)
        loaded[i] = reinterpret_cast<const float4*>(logits_)[first + i * kThreads];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const float four[] = {loaded[i].x, loaded[i].y, loaded[i].z, loaded[i].w};
#pragma unroll
        for (int j = 0; j < 4; ++j) visit(four[j] * scale_, 4 * (first + i * kThreads) + j);
      }
    }
#pragma unroll 1
    for (int token = 4 * vectors + threadIdx.x; token < count_; token += kThreads)
      visit(value_anywhere(token), token);
  }

 private:
  BiasFilter& filter_;
  int count_;
  const float* logits_ = nullptr;
  float scale_ = 1.0F;
  bool adjusted_ = false;
  Adjustments adjustments_ = {};
};

__global__ void __launch_bounds__(kThreads, 1) sample_kernel(const __grid_constant__ SampleArgs args) {
  __shared__ Shared<LoneBlock> shared;
  __shared__ BiasFilter filter;
  let_next_kernel_start();
  if (threadIdx.x == 0) shared.alternative_count = 0;
  Team<LoneBlock> team(shared.team);
  WholeRow row(filter, args.logits.cols);
  sample_row(team, shared, row, args, blockIdx.x);
}

}  // namespace

void sample(Queue& queue, const SampleArgs& args) {
  require_supported(args.logits.cols);
  queue.launch("portable sample", sample_kernel, {.grid = dim3(args.logits.rows), .block = kThreads}, args);
}

}  // namespace baleen::cuda::portable
