// Grouped-query attention: rotate and store, then decode.h and a merge for generated rows and all that have a
// window, and prefill.h for the others.

#include <limits>

#include "backend/cuda/attention/attention.h"
#include "backend/cuda/attention/fp8_cache.cuh"
#include "backend/cuda/attention/merge.cuh"
#include "backend/cuda/attention/prefill.h"
#include "backend/cuda/attention/rotary.cuh"
#include "backend/cuda/target/device.cuh"

namespace baleen::cuda {
namespace attention {
namespace {

constexpr int kThreads = 256;
constexpr int kPairsPerThread = 4;

struct StoreArgs {
  GroupedShape shape;
  Rows queries;
  Rows keys;
  Rows values;
  Cache cache;
  Rotary rotary;
  const int32_t* positions;
  const int32_t* first_pages;
};

// By the threads of one head, whose halves are one run or two.
__device__ __forceinline__ void store_fp8_head(const Fp8Entry& entry, int first_channel, int size,
                                               const Packet<kPairsPerThread>& lows,
                                               const Packet<kPairsPerThread>& highs) {
  const int lanes = blockDim.x;
  const uint32_t present = ((1U << lanes) - 1) << threadIdx.y * lanes % kWarp;
  uint32_t low_scale = scale_of_run(largest_magnitude(lows), lanes, present);
  uint32_t high_scale = scale_of_run(largest_magnitude(highs), lanes, present);
  if (size == kCacheGroup) low_scale = high_scale = max(low_scale, high_scale);
  store_codes(entry, first_channel, lows, low_scale);
  store_codes(entry, first_channel + size / 2, highs, high_scale);
}

// A block for each row. A thread takes the same four pairs of channels of every head that it visits.
__global__ void __launch_bounds__(kThreads) store_kernel(const __grid_constant__ StoreArgs args) {
  using Channels = Packet<kPairsPerThread>;
  const auto [heads, kv_heads, size] = args.shape;
  const int row = blockIdx.x;
  const int low = threadIdx.x * kPairsPerThread;
  const int high = low + size / 2;
  Turns<kPairsPerThread> turns(args.rotary, low);
  // In this order for the sake of the kernels that follow: see DecodeArgs.
  wait_for_earlier_kernels();
  let_next_kernel_start();
  const int position = args.positions[row];
  const int first_page = args.first_pages[row];
  if (position < 0) return;
  const Cache::Place place = args.cache.find(first_page, position);
  turns.move_to(position);

  // Keys, then values, then queries.
  for (int index = threadIdx.y; index < 2 * kv_heads + heads; index += blockDim.y) {
    const bool is_key = index < kv_heads;
    const bool is_query = index >= 2 * kv_heads;
    const int head = index - (is_key ? 0 : is_query ? 2 * kv_heads : kv_heads);
    Bf16* from = (is_key ? args.keys : is_query ? args.queries : args.values)[row] + head * size;
    Channels lows = Channels::at(from + low);
    Channels highs = Channels::at(from + high);
    if (is_key || is_query) {
      float turned[2][kPairsPerThread];
#pragma unroll
      for (int i = 0; i < kPairsPerThread; ++i) {
        const float2 pair = turns[i]({lows[i], highs[i]});
        turned[0][i] = pair.x;
        turned[1][i] = pair.y;
      }
      lows = Channels::of(turned[0]);
      highs = Channels::of(turned[1]);
    }
    const int offset = is_key ? 0 : size;  // in the head's entry
    if (args.cache.fp8 && !is_query) {
      store_fp8_head(args.cache.fp8_entry(place, head, 2 * size / kCacheGroup), offset + low, size, lows,
                     highs);
      continue;
    }
    Bf16* to = is_query ? from : args.cache.bf16_token(place) + 2 * head * size + offset;
    Channels::at(to + low) = lows;
    Channels::at(to + high) = highs;
  }
}

// A warp for each row and head.
template <int kHeadSize>
__global__ void __launch_bounds__(kThreads)
    merge_kernel(const DecodeRows rows, const Partials partials, const float* sinks, const Rows out) {
  using Channels = Packet<kHeadSize / kWarp>;
  let_next_kernel_start();
  const int row = blockIdx.y;
  const int head = (blockIdx.x * kThreads + threadIdx.x) / kWarp;
  const int splits = count_splits(partials.splitting, rows.count_keys(rows.positions[row]));
  wait_for_earlier_kernels();
  if (head >= partials.heads) return;
  float merged[kHeadSize / kWarp];
  merge_splits(partials, row, head, splits, merged);
  if (sinks != nullptr) {
    const float beside =
        power_of_two(base2_logit(sinks[head]) - log_total_of_splits(partials, row, head, splits));
#pragma unroll
    for (float& value : merged) value /= 1 + beside;
  }
  Channels::at(out[rows.first + row] + head * kHeadSize + lane_index() * (kHeadSize / kWarp)) =
      Channels::of(merged);
}

}  // namespace
}  // namespace attention

void grouped_attention(Queue& queue, const GroupedAttentionArgs& args, const KernelSet& kernels) {
  using namespace attention;
  const GroupedShape& shape = args.shape;
  const RowLayout& layout = args.layout;
  const PartialsShape partials_shape = partials_of(shape);
  const Cache cache = Cache::of(args.cache, layout, shape.cache_width());
  const Rows queries = Rows::of(args.queries);
  const Rows out = Rows::of(args.out);
  const float scale = base2_scale(args.softmax_scale);

  const int threads_per_head = shape.head_size / 2 / kPairsPerThread;
  queue.launch("grouped attention store", store_kernel,
               {.grid = dim3(args.out.rows), .block = dim3(threads_per_head, kThreads / threads_per_head)},
               {.shape = shape,
                .queries = queries,
                .keys = Rows::of(args.keys),
                .values = Rows::of(args.values),
                .cache = cache,
                .rotary = args.rotary,
                .positions = layout.positions,
                .first_pages = layout.first_pages});

  for (const Range launch :
       cut_into_launches(layout, args.window > 0 ? args.out.rows : layout.generated_rows)) {
    const DecodeRows rows = DecodeRows::of(layout, {{.window = args.window}}, launch);
    const Partials partials = rows.partials_in(args.scratch, partials_shape);
    kernels.decode_grouped(queue, {.rows = rows,
                                   .queries = queries.from(rows.first),
                                   .cache = cache,
                                   .kv_heads = shape.kv_heads,
                                   .scale = scale,
                                   .partials = partials});
    queue.launch("grouped attention merge", shape.head_size == 64 ? merge_kernel<64> : merge_kernel<128>,
                 {.grid = dim3(ceil_div(shape.heads, kThreads / kWarp), rows.count), .block = kThreads}, rows,
                 partials, args.sinks, out);
  }
  if (args.window > 0) return;

  const PrefillArgs prefill = {
      .queries = queries, .out = out, .heads = shape.heads, .scale = scale, .sinks = args.sinks};
  if (!cache.fp8) {
    for (const Pass& pass : plan_passes(layout.host_segments, std::numeric_limits<int>::max())) {
      kernels.prefill_from_cache(queue, prefill, shape, cache, pass);
    }
  } else if (!layout.host_segments.empty()) {
    // Widening in the prefill kernel would repeat for every head and block of rows, and slow it by a quarter.
    const Window window = Window::in(args.scratch, window_of(shape), layout, args.out.rows);
    for (const Pass& pass : plan_passes(layout.host_segments, window.slots)) {
      gather(queue, cache, shape.kv_heads, pass, window);
      kernels.prefill_from_window(queue, prefill, shape, window, pass);
    }
  }
}

}  // namespace baleen::cuda
