// Sums a row's expert outputs in the tree of CombineArgs. A thread takes eight channels, and has the loads of
// all its picks in flight together.

#include "backend/cuda/rows/octet.cuh"
#include "backend/cuda/rows/rows.h"
#include "backend/cuda/target/device.cuh"

namespace baleen::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kFewRows = 32;

__device__ void add(Octet& total, uint4 bf16) {
  const Octet values = Octet::from_bf16(bf16);
#pragma unroll
  for (int i = 0; i < kOctet; ++i) total.at[i] += values.at[i];
}

// With kHasty the outputs are read without waiting to hear whether they were picked.
template <int kPicks, bool kHasty = false>
__global__ void __launch_bounds__(kThreads) combine_rows(CombineArgs args) {
  let_next_kernel_start();
  wait_for_earlier_kernels();
  const int row = blockIdx.x;
  const int column = (blockIdx.y * kThreads + threadIdx.x) * kOctet;
  if (column >= args.out.cols) return;
  const int first = row * args.picks_per_row;

  const uint4 shared = args.shared.data != nullptr ? bf16_octet(args.shared, row, column) : uint4{};
  int picks[kPicks];
  float weights[kPicks];
  uint4 outputs[kPicks];
#pragma unroll
  for (int p = 0; p < kPicks; ++p) {
    picks[p] = static_cast<int>(p < args.picks_per_row ? args.picks[first + p] : ExpertId::kNone);
    weights[p] = p < args.picks_per_row ? args.weights[first + p] : 0.0F;
  }
#pragma unroll
  for (int p = 0; p < kPicks; ++p) {
    outputs[p] = (kHasty ? p < args.picks_per_row : picks[p] >= 0)
                     ? bf16_octet(args.expert_outputs, first + p, column)
                     : uint4{};
  }

  Octet total;
  Octet partial;
  int group = -1;
#pragma unroll
  for (int p = 0; p < kPicks; ++p) {
    if (picks[p] < 0) continue;
    if (const int next = picks[p] / args.sum_group_size; next != group) {
      add(total, partial.to_bf16());
      partial = {};
      group = next;
    }
    const Octet output = Octet::from_bf16(outputs[p]);
#pragma unroll
    for (int i = 0; i < kOctet; ++i) partial.at[i] = fmaf(weights[p], output.at[i], partial.at[i]);
  }
  add(total, partial.to_bf16());
  add(total, shared);
  bf16_octet(args.out, row, column) = total.to_bf16();
}

}  // namespace

void combine(Queue& queue, const CombineArgs& args) {
  queue.launch("combine_rows",
               args.picks_per_row > 8      ? combine_rows<kMaxPicks>
               : args.out.rows <= kFewRows ? combine_rows<8, true>
                                           : combine_rows<8>,
               {.grid = dim3(args.out.rows, ceil_div(args.out.cols, kThreads * kOctet)), .block = kThreads},
               args);
}

}  // namespace baleen::cuda
