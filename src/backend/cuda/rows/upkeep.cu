#include <algorithm>

#include "backend/cuda/rows/upkeep.h"
#include "backend/cuda/target/device.cuh"
#include "ops/wire.h"

namespace baleen::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kWordsAThread = 8;  // in flight at once
constexpr int kBlocksAMultiprocessor = 8;

// A thread takes a pick, and `blockIdx.y` is a layer.
__global__ void tally_picks(const __grid_constant__ TallyArgs args) {
  let_next_kernel_start();
  wait_for_earlier_kernels();
  const int layer = blockIdx.y;
  const int index = blockIdx.x * kThreads + threadIdx.x;
  if (index >= args.rows * args.picks_per_row) return;
  const auto expert = static_cast<int>(args.picks[layer * args.picks_stride + index]);
  if (expert < 0) return;
  if (args.by_expert != nullptr) atomicAdd(&args.by_expert[layer * args.experts + expert], 1);
  if (args.by_slot != nullptr)
    atomicAdd(&args.by_slot[layer * args.slots + args.slot_of(layer, index / args.picks_per_row, expert)], 1);
}

__global__ void digest_words(const DigestArgs args) {
  let_next_kernel_start();
  wait_for_earlier_kernels();
  unsigned long long sum = 0;
  const size_t threads = size_t{gridDim.x} * kThreads;
#pragma unroll kWordsAThread
  for (size_t i = blockIdx.x * kThreads + threadIdx.x; i < args.count; i += threads)
    sum += checksum_term(args.words[i], args.first_index + static_cast<uint32_t>(i));
  for (int distance = kWarp / 2; distance > 0; distance /= 2)
    sum += __shfl_xor_sync(kAllLanes, sum, distance);
  if (threadIdx.x % kWarp == 0) atomicAdd(reinterpret_cast<unsigned long long*>(args.sum), sum);
}

__global__ void apply_to_draws(const __grid_constant__ SpeculateArgs args) {
  let_next_kernel_start();
  wait_for_earlier_kernels();
  const int index = blockIdx.x * kThreads + threadIdx.x;
  if (index < args.count) args.apply(index);
}

__global__ void stamp_time(int64_t* nanoseconds) {
  let_next_kernel_start();
  wait_for_earlier_kernels();
  *nanoseconds = global_time_ns();
}

}  // namespace

void stamp(Queue& queue, int64_t* nanoseconds) {
  queue.launch("stamp_time", stamp_time, {.grid = 1, .block = 1}, nanoseconds);
}

void speculate(Queue& queue, const SpeculateArgs& args) {
  queue.launch("apply_to_draws", apply_to_draws,
               {.grid = dim3(ceil_div(args.count, kThreads)), .block = kThreads}, args);
}

void tally(Queue& queue, const TallyArgs& args) {
  queue.launch(
      "tally_picks", tally_picks,
      {.grid = dim3(ceil_div(args.rows * args.picks_per_row, kThreads), args.layers), .block = kThreads},
      args);
}

void digest(Queue& queue, const DigestArgs& args) {
  const size_t blocks = std::min<size_t>(ceil_div(args.count, size_t{kThreads} * kWordsAThread),
                                         size_t{kBlocksAMultiprocessor} * queue.sm_count());
  queue.launch("digest_words", digest_words, {.grid = static_cast<unsigned>(blocks), .block = kThreads},
               args);
}

}  // namespace baleen::cuda
