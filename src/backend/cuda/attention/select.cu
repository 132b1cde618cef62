// Choosing keys. Once the kernel set has scored them, a block for each row finds the lowest score that is
// kept, digit by digit, and then lists the keys.

#include "backend/cuda/attention/attention.h"
#include "backend/cuda/attention/indexer.h"
#include "backend/cuda/attention/packet.cuh"

namespace baleen::cuda {
namespace attention {
namespace {

constexpr int kRankThreads = 1024;
constexpr int kDigitBits = 11;
constexpr int kDigits = 1 << kDigitBits;
constexpr int kOwnDigits = kDigits / kRankThreads;

// Scores above `order` are kept, and the first `ties` that equal it.
struct Threshold {
  uint32_t order;
  int ties;
};

struct RankShared {
  int counts[kDigits];
  Threshold found;
  int warp_totals[kRankThreads / kWarp];
};

// Each warp goes through its own run of the keys in order, and all its lanes call visit(key, order, present).
template <class Visit>
__device__ __forceinline__ void for_each_key(const uint32_t* orders, int count, Visit visit) {
  constexpr int kAtOnce = 8;
  const int run = ceil_div(count, kRankThreads) * kWarp;
  const int start = threadIdx.x / kWarp * run;
  const int end = min(start + run, count);
  for (int first = start; first < end; first += kAtOnce * kWarp) {
    const auto key = [&](int i) { return first + i * kWarp + lane_index(); };
    uint32_t loaded[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) loaded[i] = key(i) < end ? orders[key(i)] : 0;
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) visit(key(i), loaded[i], key(i) < end);
  }
}

// Over the threads before this one. By the whole block.
__device__ __forceinline__ int sum_before(RankShared& shared, int value) {
  const int warp = threadIdx.x / kWarp;
  int running = value;
#pragma unroll
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const int before = __shfl_up_sync(kAllLanes, running, distance);
    if (lane_index() >= distance) running += before;
  }
  __syncthreads();
  if (lane_index() == kWarp - 1) shared.warp_totals[warp] = running;
  __syncthreads();
  return __reduce_add_sync(kAllLanes, lane_index() < warp ? shared.warp_totals[lane_index()] : 0) + running -
         value;
}

__device__ __forceinline__ Threshold find_threshold(RankShared& shared, const uint32_t* orders, int count,
                                                    int kept) {
  Threshold so_far = {0, kept};
  for (uint32_t known = 0; known != ~0U;) {
    const int shift = max(32 - __popc(known) - kDigitBits, 0);
    for (int i = threadIdx.x; i < kDigits; i += kRankThreads) shared.counts[i] = 0;
    __syncthreads();
    for_each_key(orders, count, [&](int /*key*/, uint32_t order, bool present) {
      if (present && (order & known) == so_far.order)
        atomicAdd(&shared.counts[(order >> shift) % kDigits], 1);
    });
    __syncthreads();
    const int highest = kDigits - 1 - threadIdx.x * kOwnDigits;
    int own = 0;
    for (int i = 0; i < kOwnDigits; ++i) own += shared.counts[highest - i];
    int wanted = so_far.ties - sum_before(shared, own);
    for (uint32_t i = 0; i < kOwnDigits; ++i) {
      const int here = shared.counts[highest - i];
      if (wanted > 0 && wanted <= here) shared.found = {so_far.order | (highest - i) << shift, wanted};
      wanted -= here;
    }
    __syncthreads();
    so_far = shared.found;
    known = ~0U << shift;
  }
  return so_far;
}

__global__ void __launch_bounds__(kRankThreads)
    rank_kernel(const DecodeRows rows, const Scores scores, int kept, int32_t* chosen) {
  __shared__ RankShared shared;
  let_next_kernel_start();
  wait_for_earlier_kernels();
  const int count = min(rows.count_keys(rows.positions[blockIdx.x]), static_cast<int>(scores.pitch));
  if (count == 0) return;
  const uint32_t* orders = scores[blockIdx.x];
  const Threshold threshold = find_threshold(shared, orders, count, kept);

  int above = 0;
  int equal = 0;
  for_each_key(orders, count, [&](int /*key*/, uint32_t order, bool present) {
    above += present && order > threshold.order;
    equal += present && order == threshold.order;
  });
  above = __shfl_sync(kAllLanes, sum_before(shared, above), 0);
  equal = __shfl_sync(kAllLanes, sum_before(shared, equal), 0);
  int32_t* list = chosen + int64_t{rows.first + static_cast<int>(blockIdx.x)} * kept;
  const uint32_t earlier_lanes = (1U << lane_index()) - 1;
  for_each_key(orders, count, [&](int key, uint32_t order, bool present) {
    const uint32_t higher = __ballot_sync(kAllLanes, present && order > threshold.order);
    const uint32_t tied = __ballot_sync(kAllLanes, present && order == threshold.order);
    const int ties_before = equal + __popc(tied & earlier_lanes);
    if (present && (order > threshold.order || (order == threshold.order && ties_before < threshold.ties)))
      list[above + __popc(higher & earlier_lanes) + min(ties_before, threshold.ties)] = key;
    above += __popc(higher);
    equal += __popc(tied);
  });
}

}  // namespace
}  // namespace attention

void select_keys(Queue& queue, const SelectArgs& args, const KernelSet& kernels) {
  using namespace attention;
  const IndexerShape& shape = args.shape;
  if (shape.most_keys <= shape.kept) return;
  const size_t pitch = IndexerShape::pitch(shape.most_keys);
  require_scratch(args.scratch, pitch * sizeof(uint32_t));
  const Scores scores = {reinterpret_cast<uint32_t*>(args.scratch.data()), static_cast<int64_t>(pitch)};
  const auto at_once =
      static_cast<int>(std::min<size_t>(args.scratch.size() / (pitch * sizeof(uint32_t)), kDecodeRows));

  for (int first = 0; first < args.queries.rows; first += at_once) {
    DecodeRows rows = DecodeRows::of(args.layout, KeyList::of(args.cache),
                                     {first, std::min(args.queries.rows - first, at_once)});
    rows.fewest_keys = shape.kept + 1;
    kernels.score_keys(queue, args, rows, scores);
    queue.launch("rank keys", rank_kernel, {.grid = dim3(rows.count), .block = kRankThreads}, rows, scores,
                 shape.kept, args.chosen);
  }
}

}  // namespace baleen::cuda
