// Decoding for few query heads to a key, which memory bounds. An item has 16 heads. The products are
// transposed, so that heads are their narrow side and nothing is padded to 64:
//
//   scores[keys, heads] = keys * queries^T,   sums[channels, heads] += values^T * weights.
//
// One warpgroup does both. A thread meets the same four heads in each.

#include "backend/cuda/attention/decode_items.cuh"
#include "backend/cuda/attention/softmax.cuh"

namespace baleen::cuda::attention {
namespace {

constexpr int kHeads = 16;
constexpr int kSums = kHeads / 2;
constexpr int kOwnHeads = 4;
constexpr int kWarps = kWarpgroup / kWarp;
constexpr int kThreads = 2 * kWarpgroup;
constexpr int kAttenderBarrier = 1;

// The latent is both key and value.
template <int kWidth>
struct LatentEntry {
  static constexpr int kSlabs = kWidth / kSlabWidth;
  static constexpr int kKeySlabs = kSlabs;
  static constexpr int kFirstValueSlab = 0;
  static constexpr int kValueSlabs = LatentShape::kLatent / kSlabWidth;
  static constexpr int kStages = 2;
  static constexpr int kResidentBlocks = 1;
};

template <int kHeadSize>
struct GroupedEntry {
  static constexpr int kKeySlabs = kHeadSize / kSlabWidth;
  static constexpr int kSlabs = 2 * kKeySlabs;
  static constexpr int kFirstValueSlab = kKeySlabs;
  static constexpr int kValueSlabs = kKeySlabs;
  static constexpr int kStages = 3;
  static constexpr int kResidentBlocks = kHeadSize == 64 ? 3 : 2;
};

template <class Entry>
struct Shared {
  Feed<Entry::kSlabs, Entry::kKeySlabs, kHeads, Entry::kStages, 2> feed;
  Slab<kHeads> weights;
  Chunk outgoing[kWarpgroup];
  float4 largest[kHeads];  // of each warp's keys
  float4 totals[kHeads];
};

// Which of the thread's four heads a sum belongs to, and the place of that head among all.
__device__ __forceinline__ constexpr int own_head(int i) { return i / 4 * 2 + i % 2; }
__device__ __forceinline__ int head_of(int own) { return column_of_sum(own / 2 * 4 + own % 2); }

// Combines each head's values over the warp's keys, and leaves the result for the other warps.
template <class Combine>
__device__ __forceinline__ void publish(float4 (&of_warps)[kHeads], float (&values)[kOwnHeads],
                                        Combine combine) {
#pragma unroll
  for (int own = 0; own < kOwnHeads; ++own) {
#pragma unroll
    for (int bit = 4; bit < kWarp; bit *= 2) {
      values[own] = combine(values[own], __shfl_xor_sync(kAllLanes, values[own], bit));
    }
    static_assert(kWarps == 4);
    if (lane_index() < 4) reinterpret_cast<float*>(&of_warps[head_of(own)])[warp_of_group()] = values[own];
  }
}

// Transposes a warp's 16 x 16 part of a product into shared memory. Lane l names the place of the chunk with
// head transposed_head() and the 8 rows from transposed_row() on.
__device__ __forceinline__ int transposed_head() { return lane_index() / 16 * 8 + lane_index() % 8; }
__device__ __forceinline__ int transposed_row() { return 16 * warp_of_group() + lane_index() / 8 % 2 * 8; }
__device__ __forceinline__ void store_transposed(void* chunk, const float (&sums)[kSums]) {
  store_matrices_transposed(chunk, Chunk::of(sums).pairs);
}

template <int kSlabs>
__device__ __forceinline__ void scale_heads(float (&sums)[kSlabs][kSums], const float (&factors)[kOwnHeads]) {
#pragma unroll
  for (int s = 0; s < kSlabs; ++s) {
#pragma unroll
    for (int i = 0; i < kSums; ++i) sums[s][i] *= factors[own_head(i)];
    pin(sums[s]);
  }
}

// The online softmax of softmax.cuh, down the columns of a tile, which all four warps share.
struct ColumnSoftmax {
  float largest[kOwnHeads] = {-INFINITY, -INFINITY, -INFINITY, -INFINITY};
  float thread_total[kOwnHeads] = {0, 0, 0, 0};

  __device__ __forceinline__ void weigh(float (&scores)[kSums], int last_row, float scale,
                                        float4 (&of_warps)[kHeads], float (&rescale)[kOwnHeads]) {
    float best[kOwnHeads] = {-INFINITY, -INFINITY, -INFINITY, -INFINITY};
#pragma unroll
    for (int i = 0; i < kSums; ++i) {
      if (row_of_half(half_of_sum(i)) > last_row) scores[i] = -INFINITY;
      best[own_head(i)] = fmaxf(best[own_head(i)], scores[i]);
    }
    publish(of_warps, best, [](float a, float b) { return fmaxf(a, b); });
    sync_threads(kAttenderBarrier, kWarpgroup);
#pragma unroll
    for (int own = 0; own < kOwnHeads; ++own) {
      const float4 four = of_warps[head_of(own)];
      const float now = fmaxf(fmaxf(fmaxf(four.x, four.y), fmaxf(four.z, four.w)) * scale, largest[own]);
      rescale[own] = power_of_two(largest[own] - now);
      largest[own] = now;
      thread_total[own] *= rescale[own];
    }
#pragma unroll
    for (int i = 0; i < kSums; ++i) {
      scores[i] = power_of_two(fmaf(scores[i], scale, -largest[own_head(i)]));
      thread_total[own_head(i)] += scores[i];
    }
  }
};

template <int kSlabs>
__device__ __forceinline__ void mix(float (&sums)[kSlabs][kSums], Slab<kDecodeKeys>* values,
                                    Slab<kHeads>& weights) {
  using TransposedLeft = gmma::MMA_64x16x16_F32BF16BF16_SS<gmma::Major::MN, gmma::Major::K>;
  const uint64_t right = describe(&weights);
  wgmma_fence();
#pragma unroll
  for (int k = 0; k < kDecodeKeys; k += kProductDepth) {
#pragma unroll
    for (int s = 0; s < kSlabs; ++s) {
      issue_wgmma<TransposedLeft>(sums[s], true, std::make_index_sequence<kSums>(),
                                  advance(describe_transposed(values, k), s * sizeof(*values)),
                                  advance(right, k * sizeof(Bf16)));
    }
  }
  wgmma_commit();
  wgmma_wait<0>();
#pragma unroll
  for (int s = 0; s < kSlabs; ++s) pin(sums[s]);
}

template <class Entry>
__device__ __forceinline__ void finish(const Partials& partials, const Item& item, Shared<Entry>& shared,
                                       const ColumnSoftmax& softmax,
                                       float (&sums)[Entry::kValueSlabs][kSums]) {
  float inverse_totals[kOwnHeads];
#pragma unroll
  for (int own = 0; own < kOwnHeads; ++own) {
    const float4 four = shared.totals[head_of(own)];
    const float total = (four.x + four.y) + (four.z + four.w);
    inverse_totals[own] = __fdividef(1, total);
    if (row_of_half(0) == 0 && head_of(own) < item.heads) {
      partials.log_totals[item.slot(partials, head_of(own))] = softmax.largest[own] + __log2f(total);
    }
  }
  scale_heads(sums, inverse_totals);
  Bf16* mean = partials.mean(item.slot(partials, transposed_head())) + transposed_row();
  Chunk& outgoing = shared.outgoing[threadIdx.x % kWarpgroup];
  Chunk chunks[Entry::kValueSlabs];
#pragma unroll
  for (int s = 0; s < Entry::kValueSlabs; ++s) {
    store_transposed(&outgoing, sums[s]);
    __syncwarp();
    chunks[s] = outgoing;
    __syncwarp();
  }
  if (transposed_head() >= item.heads) return;
#pragma unroll
  for (int s = 0; s < Entry::kValueSlabs; ++s) Chunk::at(mean + s * kSlabWidth) = chunks[s];
}

template <class Entry>
__device__ __forceinline__ void attend(const DecodeWork& work, Shared<Entry>& shared) {
  uint32_t tile = 0;
  shared.feed.for_each_item(work, [&](const Item& item, int turn) {
    if (turn == 0) wait_for_earlier_kernels();
    ColumnSoftmax softmax;
    float sums[Entry::kValueSlabs][kSums];
#pragma unroll
    for (int s = 0; s < Entry::kValueSlabs; ++s) clear(sums[s]);
    auto& queries = shared.feed.queries().wait_until_filled(turn);
    for (int key = item.first_key; key <= item.last_key; key += kDecodeKeys, ++tile) {
      const int last_row = item.last_key - key;
      auto& slabs = shared.feed.tiles().wait_until_filled(tile);
      float scores[kSums];
      start_product<Entry::kKeySlabs>(scores, slabs, 0, queries);
      wgmma_wait<0>();
      pin(scores);

      float rescale[kOwnHeads];
      softmax.weigh(scores, last_row, work.scale, shared.largest, rescale);
      store_transposed(shared.weights.chunk(transposed_head(), transposed_row() / kChunkWidth), scores);
      if (last_row < kDecodeKeys) {
        shared.feed.queries().release(turn);
        publish(shared.totals, softmax.thread_total, [](float a, float b) { return a + b; });
      }
      scale_heads(sums, rescale);
      fence_async_proxy();
      sync_threads(kAttenderBarrier, kWarpgroup);
      mix(sums, slabs + Entry::kFirstValueSlab, shared.weights);
      shared.feed.tiles().release(tile);
    }
    finish(work.partials, item, shared, softmax, sums);
  });
}

template <class Entry, DType kCache>
__global__ void __launch_bounds__(kThreads, Entry::kResidentBlocks)
    narrow_decode_kernel(const __grid_constant__ DecodeWork work) {
  auto& shared = shared_memory<Shared<Entry>>();
  if (!shared.feed.open(work, kWarpgroup)) return;
  if (warpgroup_index() == 0) {
    shared.feed.template load<kCache>(work);
  } else {
    attend(work, shared);
  }
}

template <class Entry>
void decode(Queue& queue, const DecodeArgs& args) {
  // The device keeps 1 KiB for itself with each block.
  static_assert(Entry::kResidentBlocks * (sizeof(Shared<Entry>) + 1024) <= kMaxSharedBytes + 1024);
  const DecodeWork work(args, kHeads);
  queue.launch(
      "narrow attention decode",
      args.cache.fp8 ? narrow_decode_kernel<Entry, DType::kFp8> : narrow_decode_kernel<Entry, DType::kBf16>,
      {.grid = dim3(std::min(work.most_items(), Entry::kResidentBlocks * queue.sm_count())),
       .block = kThreads,
       .shared_bytes = sizeof(Shared<Entry>)},
      work);
}

}  // namespace

void decode_latent_narrow(Queue& queue, const DecodeArgs& args) {
  constexpr int kCompressed = CompressedShape::kHeadSize;
  (args.cache.width == kCompressed ? decode<LatentEntry<kCompressed>>
                                   : decode<LatentEntry<LatentShape::cache_width()>>)(queue, args);
}

void decode_grouped(Queue& queue, const DecodeArgs& args) {
  (args.partials.width == 64 ? decode<GroupedEntry<64>> : decode<GroupedEntry<128>>)(queue, args);
}

}  // namespace baleen::cuda::attention
