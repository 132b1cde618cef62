// Latent decoding for many heads, where the copy engine can fetch the keys: all of a row's, in BF16, from
// pages that hold whole boxes of eight. The tensor cores and the memory bound it about equally.
//
// The scorer keeps the queries in its registers, which leaves room for three tiles: one arrives, one is
// scored and one is mixed. An item's queries come through the same ring, like a tile before its first. With
// over 64 heads, the two blocks that have the same keys are a cluster, and each fetches half for both. No
// registers are left for a loading warpgroup, so a mixer's warp refills each stage as it frees it.

#include "backend/cuda/attention/wide_tile.cuh"
#include "backend/cuda/runtime/tensor_map.h"

namespace baleen::cuda::attention {
namespace {

constexpr int kThreads = (1 + kMixers) * kWarpgroup;
constexpr int kStages = 3;
constexpr int kSlabs = kValueSlabs + 1;
constexpr int kBoxKeys = 8;
constexpr int kBoxes = kDecodeKeys / kBoxKeys;  // of a tile
constexpr int kBoxBytes = kSlabs * sizeof(Slab<kBoxKeys>);
constexpr int kSlabSteps = kSlabWidth / kProductDepth;
constexpr int kFirstMixerBarrier = kScorerBarrier + 1;

using Tile = WideTile<kBoxBytes, sizeof(Slab<kBoxKeys>)>;

struct Maps {
  CUtensorMap keys;
  CUtensorMap queries;
};

// wgmma can name all of a thread's registers but 24, so the scorer has room for all but five steps.
constexpr int kHeldSteps = kValueSlabs * kSlabSteps - 1;
using Queries = uint32_t[kHeldSteps][4];

struct Shared {
  Slab<kBoxKeys> tiles[kStages][kBoxes][kSlabs];
  Slab<kWideHeads> rotated_queries;
  Chunk last_queries[kWideHeads / 8][2][8];  // the step before those
  HeadFactors rescale[2];                    // of stages in turn
  HeadFactors inverse_totals;
  Barrier filled[kStages];
  Barrier scored[kStages];
  Barrier freed[kStages];  // counts the mixing warps of the cluster
  SmallSchedule schedule;

  __device__ __forceinline__ Tile tile(int stage) { return {tiles[stage][0][0].bytes}; }

  template <class Visit>
  __device__ __forceinline__ void for_each_item(const DecodeWork& work, Visit visit) const {
#pragma unroll 1
    for (int index = blockIdx.x; index < uniform(schedule.items(work)); index += gridDim.x) {
      Item item = schedule.item<kWideHeads>(work, index);
      item.first_key = uniform(item.first_key);
      item.last_key = uniform(item.last_key);
      visit(item);
    }
  }
};

__device__ __forceinline__ int cluster_blocks(const DecodeWork& work) { return work.items_per_split.value; }

static_assert(kStages % 2 == 1);
__device__ __forceinline__ int turn_of(const RingPosition& ring) { return (ring.stage ^ ring.parity) & 1; }

// Fills the ring, by one warp with a lane for each box.
class Loader {
 public:
  __device__ __forceinline__ Loader(const DecodeWork& work, const Maps& maps, Shared& shared)
      : work_(work), maps_(maps), shared_(shared) {}

  // Waits for the next stage to be free, and starts filling it if there is more work.
  __device__ __forceinline__ void fill_next() {
    const int lane = lane_index();
    if (key_ > last_key_) {
      if (index_ >= uniform(shared_.schedule.items(work_))) return;
      const Item item = shared_.schedule.item<kWideHeads>(work_, index_);
      index_ += gridDim.x;
      first_page_ = uniform(work_.rows.first_pages[item.row]);
      key_ = uniform(item.first_key);
      last_key_ = uniform(item.last_key);
      wait_for_earlier_kernels();
      claim(item.heads);
      if (lane * kBoxKeys < item.heads)
        fetch(maps_.queries, item.row * work_.partials.heads + item.first_head + lane * kBoxKeys,
              1 << cluster_rank(), Reuse::kNormal);
    } else {
      claim(last_key_ + 1 - key_);
      if (token_ >= 0) fetch(maps_.keys, token_, (1 << cluster_blocks(work_)) - 1, Reuse::kOnce);
      key_ += kDecodeKeys;
    }
    token_ = lane < kBoxes ? find(key_ + lane * kBoxKeys) : -1;
    ring_.advance(kStages);
    __syncwarp();
  }

 private:
  // Returns the key's token in the pool, or -1 if it is not for this block to fetch.
  __device__ __forceinline__ int find(int key) const {
    if ((lane_index() & (cluster_blocks(work_) - 1)) != cluster_rank() || key > last_key_) return -1;
    const Cache::Place place = work_.cache.find(first_page_, key);
    return static_cast<int>(place.page) * work_.cache.entries + place.offset;
  }
  __device__ __forceinline__ void claim(int rows) const {
    shared_.freed[ring_.stage].wait(ring_.parity ^ 1);
    if (lane_index() == 0)
      shared_.filled[ring_.stage].arrive_expecting(ceil_div(min(rows, +kDecodeKeys), kBoxKeys) * kBoxBytes);
    __syncwarp();
  }
  __device__ __forceinline__ void fetch(const CUtensorMap& map, int first, uint16_t blocks,
                                        Reuse reuse) const {
    multicast_deep_box(shared_.tiles[ring_.stage][lane_index()], map, first, shared_.filled[ring_.stage],
                       blocks, reuse);
  }

  const DecodeWork& work_;
  const Maps& maps_;
  Shared& shared_;
  RingPosition ring_;
  int index_ = blockIdx.x;  // of the next item
  int first_page_ = 0;
  int key_ = 0;
  int last_key_ = -1;
  int token_ = -1;  // looked up a turn before it is needed
};

__device__ __forceinline__ void take_queries(const Tile& tile, Queries& queries, Shared& shared) {
  const int row = 16 * warp_of_group() + lane_index() % 16;
  const auto chunk_of = [&](int step) { return step % kSlabSteps * 2 + lane_index() / 16; };
  const auto from = [&](int step) { return tile.chunk(step / kSlabSteps, row, chunk_of(step)); };
  shared.last_queries[row / 8][lane_index() / 16][row % 8] = Chunk::at(from(kHeldSteps));
#pragma unroll
  for (int step = kHeldSteps + 1; step < kSlabs * kSlabSteps; ++step)
    Chunk::at(shared.rotated_queries.chunk(row, chunk_of(step))) = Chunk::at(from(step));
#pragma unroll
  for (int step = 0; step < kHeldSteps; ++step) load_matrices(queries[step], from(step));
  fence_async_proxy();
  sync_threads(kScorerBarrier, kWarpgroup);
}

// Leaves two groups of products running, of which the second is short.
__device__ __forceinline__ void start_scores(WideScores& scores, const Queries& queries, Shared& shared,
                                             const Tile& tile) {
  const auto keys = [&](int step) {
    return tile.by_rows(step / kSlabSteps, step % kSlabSteps * kProductDepth);
  };
  wgmma_fence();
#pragma unroll
  for (int step = 0; step < kHeldSteps; ++step) wgmma_bf16(scores, queries[step], keys(step), step > 0);
  wgmma_commit();
  wgmma_bf16(scores, describe_unswizzled(shared.last_queries), keys(kHeldSteps), true);
#pragma unroll
  for (int step = 0; step < kSlabSteps; ++step)
    wgmma_bf16(scores, advance(describe(&shared.rotated_queries), step * kProductDepth * sizeof(Bf16)),
               keys(kHeldSteps + 1 + step), true);
  wgmma_commit();
}

// A tile that has been scored is kept from the mixers until the next one's products are nearly done, if that
// one is there. The tensor cores then mix during its softmax, in which they would otherwise be idle.
__device__ __forceinline__ void score(const DecodeWork& work, Shared& shared) {
  RingPosition ring;
  wait_for_earlier_kernels();
  shared.for_each_item(work, [&](const Item& item) {
    Queries queries;
    shared.filled[ring.stage].wait(ring.parity);
    take_queries(shared.tile(ring.stage), queries, shared);
    WideScorer scorer(work, item);
    bool keeping = false;
#pragma unroll 1
    for (int keys = item.keys(); keys > 0; keys -= kDecodeKeys) {
      Barrier& last = shared.scored[ring.stage];
      ring.advance(kStages);
      keeping = keeping && shared.filled[ring.stage].has_ended(ring.parity);
      last.arrive_if(!keeping);
      shared.filled[ring.stage].wait(ring.parity);

      const Tile tile = shared.tile(ring.stage);
      WideScores scores;
      start_scores(scores, queries, shared, tile);
      wgmma_wait<1>();
      last.arrive_if(keeping);
      wgmma_wait<0>();
      pin(scores);
      // The mixers have read their factors of two stages ago. That stage is also the next.
      RingPosition next = ring;
      next.advance(kStages);
      shared.freed[next.stage].wait(next.parity ^ 1);
      scorer.weigh(scores, keys, tile, shared.rescale[turn_of(ring)], shared.inverse_totals);
      keeping = true;
    }
    shared.scored[ring.stage].arrive();
    ring.advance(kStages);
  });
}

// What follows a row's last key may be anything, and would spoil the sums even without weight.
__device__ __forceinline__ void clear_values(const Tile& tile, int keys, int mixer) {
  constexpr int kWarps = kWarpgroup / kWarp;
  const int slab = mixer * (kValueSlabs / kMixers) + lane_index() / 8;
#pragma unroll 1
  for (int first = keys / kWarps * kWarps; first < kDecodeKeys; first += kWarps) {
    if (const int row = first + warp_of_group(); row >= keys)
      Chunk::at(tile.chunk(slab, row, lane_index() % 8)) = {};
  }
  fence_async_proxy();
  sync_threads(kFirstMixerBarrier + mixer, kWarpgroup);
}

__device__ __forceinline__ void mix(const DecodeWork& work, const Maps& maps, Shared& shared, int index) {
  const bool loads = uniform(threadIdx.x / kWarp) == kWarpgroup / kWarp;
  Loader loader(work, maps, shared);
#pragma unroll 1
  for (int stage = 0; loads && stage < kStages; ++stage) loader.fill_next();
  RingPosition ring;
  const auto release = [&] {
    __syncwarp();
    if (lane_index() < cluster_blocks(work)) shared.freed[ring.stage].arrive_at_peer(lane_index());
    ring.advance(kStages);
    if (loads) loader.fill_next();
  };
  wait_for_earlier_kernels();
  shared.for_each_item(work, [&](const Item& item) {
    shared.scored[ring.stage].wait(ring.parity);
    release();  // the queries
    WideMixer mixer(index);
#pragma unroll 1
    for (int keys = item.keys();; keys -= kDecodeKeys) {
      shared.scored[ring.stage].wait(ring.parity);
      if (keys < kDecodeKeys) clear_values(shared.tile(ring.stage), keys, index);
      mixer.add(shared.tile(ring.stage), shared.rescale[turn_of(ring)]);
      if (keys <= kDecodeKeys) break;
      release();
    }
    const float inverse_totals[] = {shared.inverse_totals[row_of_half(0)],
                                    shared.inverse_totals[row_of_half(1)]};
    release();
    mixer.store(work.partials, item, inverse_totals);
  });
}

__global__ void __launch_bounds__(kThreads, 1)
    boxes_decode_kernel(const __grid_constant__ Maps maps, const __grid_constant__ DecodeWork work) {
  auto& shared = shared_memory<Shared>();
  let_next_kernel_start();
  if (threadIdx.x < kWarp) {
    shared.schedule.make(work);
  } else if (const int stage = threadIdx.x - kWarp; stage < kStages) {
    shared.filled[stage].init(1);
    shared.scored[stage].init(kWarpgroup);
    shared.freed[stage].init(kMixers * kWarpgroup / kWarp * cluster_blocks(work));
    publish_barriers();
    prefetch_map(stage == 0 ? maps.keys : maps.queries);
  }
  cluster_sync();
  // An idle cluster makes room for the next kernel at once. One always stays, to wait for the earlier ones.
  if (blockIdx.x >= uniform(shared.schedule.items(work))) {
    if (blockIdx.x == 0) wait_for_earlier_kernels();
    return;
  }

  // A block may not leave while its peer can still signal it.
  const int role = warpgroup_index();
  if (role == 0) {
    grow_registers<184>();
    score(work, shared);
    cluster_sync();
  } else {
    shrink_registers<160>();
    mix(work, maps, shared, role - 1);
    cluster_sync();
  }
}

// A box lands slab by slab.
CUtensorMap map_of_entries(const void* entries, uint64_t count) {
  return make_tensor_map(entries, DType::kBf16,
                         {{kSlabWidth, 0, kSlabWidth},
                          {count, kBoxBytes / kBoxKeys, kBoxKeys},
                          {kSlabs, kSlabWidth * sizeof(Bf16), kSlabs}});
}

}  // namespace

bool lies_in_boxes(const DecodeArgs& args) {
  const Cache& cache = args.cache;
  return !cache.fp8 && cache.width == kSlabs * kSlabWidth && cache.shift == 0 &&
         cache.entries % kBoxKeys == 0 && args.rows.keys.choice.all() &&
         args.queries.stride == args.partials.heads * cache.width;
}

void decode_latent_boxes(Queue& queue, const DecodeArgs& args) {
  const DecodeWork work(args, kWideHeads);
  const int cluster = work.items_per_split.value;
  const Maps maps = {
      map_of_entries(args.cache.data, uint64_t{1} * args.cache.page_count * args.cache.entries),
      map_of_entries(args.queries.data, uint64_t{1} * args.rows.count * args.partials.heads)};
  queue.launch("latent attention decode in boxes", boxes_decode_kernel,
               {.grid = dim3(std::min(work.most_items(), queue.sm_count() / cluster * cluster)),
                .block = kThreads,
                .shared_bytes = sizeof(Shared),
                .cluster = cluster},
               maps, work);
}

}  // namespace baleen::cuda::attention
