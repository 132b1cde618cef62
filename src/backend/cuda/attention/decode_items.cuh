#pragma once

// What the decode kernels have in common. An item of work is one split of one row, for a block of query
// heads that share their keys. Blocks stay resident and take items in turn. In each, one warpgroup gathers
// tiles of 64 keys from the pages, as BF16 whatever the cache holds, and reads none past the row's position.

#include "backend/cuda/attention/decode.h"
#include "backend/cuda/attention/fp8_tile.cuh"
#include "backend/cuda/ptx/dependency.cuh"

namespace baleen::cuda::attention {

struct DecodeWork : DecodeArgs {
  int group;         // query heads for each key head
  bool every_token;  // is a key
  Divisor by_kv_heads;
  Divisor items_per_split;

  DecodeWork(const DecodeArgs& args, int heads_per_item)
      : DecodeArgs(args),
        group(args.partials.heads / args.kv_heads),
        every_token(args.rows.keys.choice.all() && args.rows.keys.shift == 0),
        by_kv_heads(args.kv_heads),
        items_per_split(args.kv_heads * ceil_div(group, heads_per_item)) {}

  int most_items() const { return rows.count * partials.splitting.max_splits * items_per_split.value; }
};

struct Item {
  int row;
  int split;
  int kv_head;
  int first_head;
  int heads;
  int first_key;
  int last_key;

  // `part` counts the items of a split.
  template <int kHeads>
  static __device__ __forceinline__ Item of(const DecodeWork& work, int row, int position, int split,
                                            uint32_t splits, int part) {
    const auto [head_block, kv_head] = work.by_kv_heads.divide(part);
    const int keys = work.rows.keys.count(position);
    const auto start = [&](int s) -> int { return s * count_tiles(keys) / splits * kDecodeKeys; };
    return {.row = row,
            .split = split,
            .kv_head = kv_head,
            .first_head = kv_head * work.group + head_block * kHeads,
            .heads = min(work.group - head_block * kHeads, kHeads),
            .first_key = start(split),
            .last_key = min(start(split + 1), keys) - 1};
  }

  __device__ __forceinline__ int keys() const { return last_key + 1 - first_key; }
  __device__ __forceinline__ int slot(const Partials& partials, int head) const {
    return partials.slot(row, first_head + head, split);
  }
};

__device__ __forceinline__ int sum_up_to_lane(int value) {
#pragma unroll
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const int before = __shfl_up_sync(kAllLanes, value, distance);
    if (lane_index() >= distance) value += before;
  }
  return value;
}

// The splits of all rows, numbered in order. Every block works this out for itself.
class Schedule {
 public:
  // By one warp.
  __device__ __forceinline__ void make(const DecodeWork& work) {
    const int first_row = lane_index() * kPerLane;
    int positions[kPerLane];
    int first_pages[kPerLane];
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      const bool present = first_row + i < work.rows.count;
      positions[i] = present ? work.rows.positions[first_row + i] : -1;
      first_pages[i] = present ? work.rows.first_pages[first_row + i] : 0;
    }
    int splits[kPerLane];
    int end = 0;
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      splits[i] = count_splits(work.partials.splitting, work.rows.count_keys(positions[i]));
      end += splits[i];
    }
    end = sum_up_to_lane(end);
    if (lane_index() == kWarp - 1) first_splits_[kDecodeRows] = end;
#pragma unroll
    for (int i = kPerLane - 1; i >= 0; --i) {
      end -= splits[i];
      first_splits_[first_row + i] = end;
      positions_[first_row + i] = positions[i];
      first_pages_[first_row + i] = first_pages[i];
    }
  }

  __device__ __forceinline__ int items(const DecodeWork& work) const {
    return first_splits_[kDecodeRows] * work.items_per_split.value;
  }

  // By whole warps. Items that read the same keys are neighbours, so they run at the same time and share them
  // through L2.
  template <int kHeads>
  __device__ __forceinline__ Item item(const DecodeWork& work, int index) const {
    const auto [number, part] = work.items_per_split.divide(index);
    int begun = 0;
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) begun += first_splits_[lane_index() * kPerLane + i] <= number ? 1 : 0;
    const int row = __reduce_add_sync(kAllLanes, begun) - 1;
    return Item::of<kHeads>(work, row, positions_[row], number - first_splits_[row],
                            first_splits_[row + 1] - first_splits_[row], part);
  }

  __device__ __forceinline__ Cache::Place find(const DecodeWork& work, int row, int key) const {
    // The loader of an FP8 cache has no instructions to spare.
    if (!work.every_token) key = work.rows.keys.stored_at(row, positions_[row], key);
    return work.cache.find(first_pages_[row], key);
  }

 private:
  static constexpr int kPerLane = kDecodeRows / kWarp;

  alignas(16) int first_splits_[kDecodeRows + 1];
  alignas(16) int positions_[kDecodeRows];
  alignas(16) int first_pages_[kDecodeRows];
};

// The same in a tenth of the room, at the price of reading positions again for each item.
class SmallSchedule {
 public:
  __device__ __forceinline__ void make(const DecodeWork& work) {
    int splits = 0;
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) splits += splits_of(work, lane_index() * kPerLane + i);
    ends_[lane_index()] = sum_up_to_lane(splits);
  }

  __device__ __forceinline__ int items(const DecodeWork& work) const {
    return ends_[kWarp - 1] * work.items_per_split.value;
  }

  template <int kHeads>
  __device__ __forceinline__ Item item(const DecodeWork& work, int index) const {
    const auto [number, part] = work.items_per_split.divide(index);
    const int run = __popc(__ballot_sync(kAllLanes, ends_[lane_index()] <= number));
    const int own = splits_of(work, run * kPerLane + lane_index() % kPerLane);
    int split = number - (run > 0 ? ends_[run - 1] : 0);
    int row = run * kPerLane;
#pragma unroll
    for (int i = 1; i < kPerLane; ++i) {
      const int splits = __shfl_sync(kAllLanes, own, row % kPerLane);
      row += split >= splits ? 1 : 0;
      split -= split >= splits ? splits : 0;
    }
    return Item::of<kHeads>(work, row, work.rows.positions[row], split,
                            __shfl_sync(kAllLanes, own, row % kPerLane), part);
  }

 private:
  static constexpr int kPerLane = kDecodeRows / kWarp;

  static __device__ __forceinline__ int splits_of(const DecodeWork& work, int row) {
    return count_splits(work.partials.splitting,
                        work.rows.count_keys(row < work.rows.count ? work.rows.positions[row] : -1));
  }

  int ends_[kWarp];  // of the splits of each run of rows
};

// The loader's side of a block's shared memory. A cache entry has `kSlabs` slabs for each key head, and
// begins with the `kKeySlabs` of the key. A tile may have further slabs, which the loader leaves alone.
template <int kSlabs, int kKeySlabs, int kHeads, int kStages, int kQueryStages, int kTileSlabs = kSlabs>
struct Feed {
  using Tile = Slab<kDecodeKeys>[kTileSlabs];
  using Queries = Slab<kHeads>[kKeySlabs];

  Tile tile_buffers[kStages];
  Queries query_buffers[kQueryStages];
  Barrier tile_filled[kStages];
  Barrier tile_freed[kStages];
  Barrier queries_filled[kQueryStages];
  Barrier queries_freed[kQueryStages];
  Schedule schedule;

  __device__ __forceinline__ Ring<Tile, kStages> tiles() { return {tile_buffers, tile_filled, tile_freed}; }
  __device__ __forceinline__ Ring<Queries, kQueryStages> queries() {
    return {query_buffers, queries_filled, queries_freed};
  }

  // By the whole block. Returns false if it is idle, and should make room for the next kernel at once. One
  // block always stays, to wait for the earlier kernels.
  __device__ __forceinline__ bool open(const DecodeWork& work, int tile_releasers) {
    let_next_kernel_start();
    if (threadIdx.x < kWarp) {
      schedule.make(work);
    } else if (threadIdx.x == kWarp) {
      tiles().init(tile_releasers);
      queries().init(kWarpgroup);
    }
    __syncthreads();
    if (blockIdx.x < schedule.items(work)) return true;
    if (blockIdx.x == 0) wait_for_earlier_kernels();
    return false;
  }

  // Calls visit(item, turn) for this block's items.
  template <class Visit>
  __device__ __forceinline__ void for_each_item(const DecodeWork& work, Visit visit) const {
    for (int index = blockIdx.x, turn = 0; index < schedule.items(work); index += gridDim.x, ++turn) {
      visit(schedule.item<kHeads>(work, index), turn);
    }
  }

  template <DType kCache>
  __device__ __forceinline__ void load(const DecodeWork& work) {
    if constexpr (kCache == DType::kFp8) {
      load_fp8(work);
    } else {
      load_bf16(work);
    }
    finish_copies();
  }

 private:
  // Finds this block's tiles one after another, through all its items.
  class Scout {
   public:
    __device__ __forceinline__ Fp8Tile<kSlabs> next(const DecodeWork& work, const Schedule& schedule) {
      if (item_.first_key > item_.last_key) {
        if (index_ >= schedule.items(work)) return {};
        item_ = schedule.item<kHeads>(work, index_);
        index_ += gridDim.x;
      }
      // Keys past the last repeat it. No weight falls on them.
      const auto find = [&](int half) {
        return schedule.find(work, item_.row, min(item_.first_key + own_key(half), item_.last_key));
      };
      const Fp8Tile<kSlabs> tile = {{find(0), find(1)}, item_.kv_head};
      item_.first_key += kDecodeKeys;
      return tile;
    }

   private:
    int index_ = blockIdx.x;
    Item item_ = {.first_key = 0, .last_key = -1};  // what is left of it
  };

  __device__ __forceinline__ void load_queries(const DecodeWork& work, const Item& item, int turn) {
    const int head = row_to_locate<kHeads>();
    const Bf16* query = work.queries[item.row] + (item.first_head + head) * kKeySlabs * kSlabWidth;
    load_rows<kKeySlabs, Missing::kSkip>(queries().wait_until_free(turn),
                                         head < item.heads ? query : nullptr);
    queries().fill_after_copies(turn);
  }

  __device__ __forceinline__ void load_bf16(const DecodeWork& work) {
    const int offset = row_to_locate<kDecodeKeys>();
    uint32_t tile = 0;
    for_each_item(work, [&](const Item& item, int turn) {
      for (int key = item.first_key; key <= item.last_key; key += kDecodeKeys, ++tile) {
        const Bf16* entry = nullptr;
        if (key + offset <= item.last_key) {
          entry = work.cache.bf16_token(schedule.find(work, item.row, key + offset)) +
                  item.kv_head * kSlabs * kSlabWidth;
        }
        if (tile == 0) wait_for_earlier_kernels();
        load_rows<kSlabs, Missing::kZero>(tiles().wait_until_free(tile), entry);
        tiles().fill_after_copies(tile);
        if (key == item.first_key) load_queries(work, item, turn);
      }
    });
  }

  // One half of a tile arrives while the other is widened. That is too little to keep the memory busy, so
  // where it is the bound, the tile after is meanwhile on its way to L2.
  __device__ __forceinline__ void load_fp8(const DecodeWork& work) {
    constexpr bool kPrefetches = kHeads < kProductRows || kSlabs <= 2;
    const Cache& cache = work.cache;
    Scout scout;
    Fp8Tile<kSlabs> fetched = scout.next(work, schedule);
    Fp8Tile<kSlabs> after = scout.next(work, schedule);
    fetched.prefetch(cache);
    after.prefetch(cache);
    wait_for_earlier_kernels();
    Fp8Half<kSlabs, 0> first_half;
    Fp8Half<kSlabs, 1> second_half;
    first_half.fetch(cache, fetched);

    uint32_t tile = 0;
    for_each_item(work, [&](const Item& item, int turn) {
      // A lone buffer for queries comes free later than the one for the item's first tile.
      const bool queries_first = kQueryStages > 1 || turn == 0;
      if (queries_first) load_queries(work, item, turn);
      for (int key = item.first_key; key <= item.last_key; key += kDecodeKeys, ++tile) {
        first_half.wait();
        second_half.fetch(cache, fetched);
        fetched = after;
        after = scout.next(work, schedule);
        Tile& slabs = tiles().wait_until_free(tile);
        first_half.widen_into(slabs);

        second_half.wait();
        if (fetched.exists()) first_half.fetch(cache, fetched);
        if constexpr (kPrefetches) after.prefetch(cache);
        second_half.widen_into(slabs);
        tiles().fill_after_stores(tile);
        if (key == item.first_key && !queries_first) load_queries(work, item, turn);
      }
    });
  }
};

}  // namespace baleen::cuda::attention
