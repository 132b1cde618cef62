// Flash attention, bound by the tensor cores. A block takes 128 rows, of one head or of several in turn. One
// warpgroup gathers tiles of 128 keys and values, and two others take 64 rows each, working out the softmax
// of a tile while the values of the one before are being multiplied.
//
// Tiles lie at absolute positions and every row visits them in order, so a row's arithmetic is the same in
// any block. Keys past the end of the piece are loaded as zeros.

#include "backend/cuda/attention/prefill.h"

#include <algorithm>
#include <bit>
#include <type_traits>

#include "backend/cuda/attention/slabs.cuh"
#include "backend/cuda/attention/softmax.cuh"
#include "backend/cuda/ptx/dependency.cuh"

namespace baleen::cuda::attention {
namespace {

constexpr int kThreads = 3 * kWarpgroup;
constexpr int kStages = 2;
// Blocks start in the order: the heads of a section, rows, sections. So those that run together read
// the keys of few heads, which stay in L2.
constexpr int kSectionBlocks = 16;
// A block that takes several heads loads one while it finishes another, but makes the grid coarser.
constexpr int kMostHeadsPerBlock = 8;
constexpr int kFewestWaves = 3;

struct Token {
  const Bf16* key = nullptr;
  const Bf16* shared_key = nullptr;  // channels that follow `key`, and that all heads have in common
  const Bf16* value = nullptr;
};

struct LatentSource {
  static constexpr int kSharedKeySlabs = LatentShape::kRotary / kSlabWidth;
  static constexpr int kKeySlabs = LatentShape::kUnrotated / kSlabWidth + kSharedKeySlabs;
  static constexpr int kValueSlabs = LatentShape::kValue / kSlabWidth;
  static constexpr bool kCarries = true;

  Window keys;

  __device__ __forceinline__ Token locate(const Piece& piece, int head, int position) const {
    const int slot = piece.slot_of(position);
    const Bf16* key = keys.expanded[slot] + head * (LatentShape::kUnrotated + LatentShape::kValue);
    return {key, keys.entries[slot] + LatentShape::kLatent, key + LatentShape::kUnrotated};
  }
};

__device__ __forceinline__ const Bf16* entries_at(const Window& window, const Piece& piece, int position) {
  return window.entries[piece.slot_of(position)];
}
__device__ __forceinline__ const Bf16* entries_at(const Cache& cache, const Piece& piece, int position) {
  return cache.bf16_token(cache.find(piece.segment.first_page, position));
}

// `Keys` is a Window or a BF16 Cache.
template <int kHeadSize, class Keys>
struct GroupedSource {
  static constexpr int kSharedKeySlabs = 0;
  static constexpr int kKeySlabs = kHeadSize / kSlabWidth;
  static constexpr int kValueSlabs = kKeySlabs;
  static constexpr bool kCarries = std::is_same_v<Keys, Window>;

  Keys keys;
  int group;  // query heads for each key head

  __device__ __forceinline__ Token locate(const Piece& piece, int head, int position) const {
    const Bf16* key = entries_at(keys, piece, position) + head / group * 2 * kHeadSize;
    return {key, nullptr, key + kHeadSize};
  }
};

template <class Source>
struct Shared {
  using Queries = Slab<kPrefillRows>[Source::kKeySlabs];
  using Keys = Slab<kPrefillKeys>[Source::kKeySlabs];
  using Values = Slab<kPrefillKeys>[Source::kValueSlabs];

  Queries query_buffers[1];
  Keys key_buffers[kStages];
  Values value_buffers[kStages];
  Barrier queries_filled[1];
  Barrier queries_freed[1];
  Barrier keys_filled[kStages];
  Barrier keys_freed[kStages];
  Barrier values_filled[kStages];
  Barrier values_freed[kStages];

  __device__ __forceinline__ Ring<Queries, 1> queries() {
    return {query_buffers, queries_filled, queries_freed};
  }
  __device__ __forceinline__ Ring<Keys, kStages> keys() { return {key_buffers, keys_filled, keys_freed}; }
  __device__ __forceinline__ Ring<Values, kStages> values() {
    return {value_buffers, values_filled, values_freed};
  }
};

// Consecutive rows of a piece, for the head that a block takes at its turn `turn`.
struct Work {
  const Piece& piece;
  int first_row;
  int first_position;
  int rows;
  int tiles;  // that the whole block visits
  int head;
  int turn;

  // The rings count tiles through all turns.
  __device__ __forceinline__ uint32_t use(int tile) const { return turn * tiles + tile; }
};

template <class Source>
__device__ __forceinline__ void load(const PrefillArgs& args, const Source& source, const Work& work,
                                     Shared<Source>& shared) {
  constexpr int kOwnKeySlabs = Source::kKeySlabs - Source::kSharedKeySlabs;
  const int offset = row_to_locate<kPrefillKeys>();
  for (int tile = 0; tile < work.tiles; ++tile) {
    const int position = work.piece.first_key + tile * kPrefillKeys + offset;
    const Token token =
        position < work.piece.end_key ? source.locate(work.piece, work.head, position) : Token{};
    auto& keys = shared.keys().wait_until_free(work.use(tile));
    load_rows<kOwnKeySlabs, Missing::kZero>(keys, token.key);
    if constexpr (Source::kSharedKeySlabs > 0) {
      load_rows<Source::kSharedKeySlabs, Missing::kZero>(keys + kOwnKeySlabs, token.shared_key);
    }
    shared.keys().fill_after_copies(work.use(tile));
    if (tile == 0) {
      const Bf16* query = args.queries[work.first_row + offset] + work.head * Source::kKeySlabs * kSlabWidth;
      load_rows<Source::kKeySlabs, Missing::kSkip>(shared.queries().wait_until_free(work.turn),
                                                   offset < work.rows ? query : nullptr);
      shared.queries().fill_after_copies(work.turn);
    }
    load_rows<Source::kValueSlabs, Missing::kZero>(shared.values().wait_until_free(work.use(tile)),
                                                   token.value);
    shared.values().fill_after_copies(work.use(tile));
  }
}

// The place among a thread's sums of the i-th one of a row.
constexpr int sum_of_row(int half, int i) { return 4 * (i / 2) + 2 * half + i % 2; }

__device__ __forceinline__ Carried& carried(const Window& window, int row, int head, int heads) {
  const int64_t index = static_cast<int64_t>(row - window.first_prompt_row) * heads + head;
  return window.carried[index * Carried::kPerHead + lane_index() % Carried::kPerHead];
}

// Calls take(half, state) for each of the thread's rows that an earlier window has begun.
template <class Source, class Take>
__device__ __forceinline__ void resume(const PrefillArgs& args, const Source& source, const Work& work,
                                       Take take) {
  if constexpr (Source::kCarries) {
    if (work.piece.first_key == 0) return;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (row_of_half(half) < work.rows)
        take(half, carried(source.keys, work.first_row + row_of_half(half), work.head, args.heads));
    }
  }
}

// Writes the rows that have seen all their keys, and keeps the state of the others.
template <class Source, int kCount>
__device__ __forceinline__ void finish(const PrefillArgs& args, const Source& source, const Work& work,
                                       const RunningSoftmax& softmax, const float (&sums)[kCount]) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int offset = row_of_half(half);
    const bool present = offset < work.rows;
    const bool complete = work.first_position + offset < work.piece.end_key;
    Bf16* out = args.out[work.first_row + offset] + work.head * Source::kValueSlabs * kSlabWidth;
    float total = softmax.total(half);
    if (args.sinks != nullptr)
      total += power_of_two(base2_logit(args.sinks[work.head]) - softmax.largest[half]);
    store_row(present && complete ? out : nullptr, sums, half, __fdividef(1, total));
    if constexpr (Source::kCarries) {
      if (!present || complete) continue;
      Carried& state = carried(source.keys, work.first_row + offset, work.head, args.heads);
#pragma unroll
      for (int i = 0; i < kCount / 2; ++i) state.sums[i] = sums[sum_of_row(half, i)];
      state.largest = softmax.largest[half];
      state.lane_total = softmax.lane_total[half];
    }
  }
}

// One warpgroup's rows, which start at `first_query` of the block's.
template <class Source>
__device__ __forceinline__ void attend(const PrefillArgs& args, const Source& source, const Work& work,
                                       Shared<Source>& shared, int first_query) {
  constexpr int kSteps = kPrefillKeys / kProductDepth;
  constexpr int kSums = Source::kValueSlabs * kSlabWidth / 2;
  RunningSoftmax softmax;
  float rescale[2];
  float scores[kPrefillKeys / 2];
  uint32_t weights[kSteps][4];
  float sums[kSums];
  clear(sums);

  const auto start_scoring = [&](int tile) {
    start_product<Source::kKeySlabs>(scores, shared.query_buffers[0], first_query,
                                     shared.keys().wait_until_filled(work.use(tile)));
  };
  const auto weigh = [&](int tile) {
    pin(scores);
    if (lane_index() == 0) shared.keys().release(work.use(tile));
    if (lane_index() == 0 && tile == work.tiles - 1) shared.queries().release(work.turn);
    const int diagonal = work.first_position - work.piece.first_key - tile * kPrefillKeys;
    if (diagonal < kPrefillKeys - 1)
      mask_scores(scores, {diagonal + row_of_half(0), diagonal + row_of_half(1)});
    softmax.weigh(scores, args.scale, rescale);
    pin(scores);
    // The values are not needed yet, but this branch stops ptxas from moving the wait for the running product
    // ahead of the exponentials.
    shared.values().wait_until_filled(work.use(tile));
  };
  const auto take_weights = [&] {
#pragma unroll
    for (int i = 0; i < kPrefillKeys / 2; i += 2)
      weights[i / 8][i % 8 / 2] = pack_bf16(scores[i], scores[i + 1]);
    scale_rows(sums, rescale);
    pin(sums);
  };
  const auto start_mixing = [&](int tile) {
    auto& values = shared.value_buffers[shared.values().stage(work.use(tile))];
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      wgmma_bf16<gmma::Major::MN>(sums, weights[step], describe_transposed(values, step * kProductDepth),
                                  true);
    }
    wgmma_commit();
  };
  const auto finish_mixing = [&](int tile) {
    wgmma_wait<0>();
    pin(sums);
    if (lane_index() == 0) shared.values().release(work.use(tile));
  };

  resume(args, source, work, [&](int half, const Carried& state) {
    softmax.largest[half] = state.largest;
    softmax.lane_total[half] = state.lane_total;
  });
  shared.queries().wait_until_filled(work.turn);
  start_scoring(0);
  wgmma_wait<0>();
  weigh(0);
  // Not sooner, or they would spill.
  resume(args, source, work, [&](int half, const Carried& state) {
#pragma unroll
    for (int i = 0; i < kSums / 2; ++i) sums[sum_of_row(half, i)] = state.sums[i];
  });
  take_weights();
  for (int tile = 1; tile < work.tiles; ++tile) {
    start_scoring(tile);
    start_mixing(tile - 1);
    wgmma_wait<1>();
    weigh(tile);
    finish_mixing(tile - 1);
    take_weights();
  }
  start_mixing(work.tiles - 1);
  finish_mixing(work.tiles - 1);
  finish(args, source, work, softmax, sums);
}

template <class Source>
__global__ void __launch_bounds__(kThreads, 1)
    prefill_kernel(const __grid_constant__ PrefillArgs args, const __grid_constant__ Source source,
                   const __grid_constant__ Pass pass, const int heads_per_block) {
  auto& shared = shared_memory<Shared<Source>>();
  let_next_kernel_start();
  // The last rows of a piece have the most keys, so they go first.
  const Piece& piece = pass.find<&Piece::first_block>(blockIdx.y);
  const int skipped = (piece.first_block + piece.blocks() - 1 - blockIdx.y) * kPrefillRows;
  const int rows = min(piece.segment.rows - skipped, kPrefillRows);
  const int first_position = piece.segment.first_position + skipped;
  const int first_head = (blockIdx.z * kSectionBlocks + blockIdx.x) * heads_per_block;
  const int end_head = min(first_head + heads_per_block, args.heads);
  Work work = {.piece = piece,
               .first_row = piece.segment.first_row + skipped,
               .first_position = first_position,
               .rows = rows,
               .tiles = ceil_div(min(first_position + rows, piece.end_key) - piece.first_key, kPrefillKeys),
               .head = first_head,
               .turn = 0};
  if (threadIdx.x == 0) {
    const int attending_warps = ceil_div(rows, kProductRows) * kWarpgroup / kWarp;
    shared.queries().init(attending_warps);
    shared.keys().init(attending_warps);
    shared.values().init(attending_warps);
  }
  __syncthreads();
  wait_for_earlier_kernels();

  const int role = warpgroup_index();
  if (role == 0) {
    shrink_registers<56>();
    for (; work.head < end_head; ++work.head, ++work.turn) load(args, source, work, shared);
    finish_copies();
  } else {
    grow_registers<224>();
    const int first_query = (role - 1) * kProductRows;
    work.first_row += first_query;
    work.first_position += first_query;
    work.rows -= first_query;
    if (work.rows <= 0) return;
    for (; work.head < end_head; ++work.head, ++work.turn) attend(args, source, work, shared, first_query);
  }
}

template <class Source>
void prefill(Queue& queue, const PrefillArgs& args, const Source& source, const Pass& pass) {
  const int affordable = pass.blocks * args.heads / (kFewestWaves * queue.sm_count());
  const auto heads_per_block =
      static_cast<int>(std::bit_floor<unsigned>(std::clamp(affordable, 1, kMostHeadsPerBlock)));
  const int head_blocks = ceil_div(args.heads, heads_per_block);
  const dim3 grid(std::min(head_blocks, kSectionBlocks), pass.blocks, ceil_div(head_blocks, kSectionBlocks));
  queue.launch("attention prefill", prefill_kernel<Source>,
               {.grid = grid, .block = kThreads, .shared_bytes = sizeof(Shared<Source>)}, args, source, pass,
               heads_per_block);
}

template <class Keys>
void prefill_groups(Queue& queue, const PrefillArgs& args, const GroupedShape& shape, const Keys& keys,
                    const Pass& pass) {
  const int group = shape.heads / shape.kv_heads;
  if (shape.head_size == 64) {
    prefill(queue, args, GroupedSource<64, Keys>{keys, group}, pass);
  } else {
    prefill(queue, args, GroupedSource<128, Keys>{keys, group}, pass);
  }
}

}  // namespace

void prefill_latent(Queue& queue, const PrefillArgs& args, const Window& window, const Pass& pass) {
  prefill(queue, args, LatentSource{window}, pass);
}

void prefill_grouped(Queue& queue, const PrefillArgs& args, const GroupedShape& shape, const Window& window,
                     const Pass& pass) {
  prefill_groups(queue, args, shape, window, pass);
}

void prefill_grouped(Queue& queue, const PrefillArgs& args, const GroupedShape& shape, const Cache& cache,
                     const Pass& pass) {
  prefill_groups(queue, args, shape, cache, pass);
}

}  // namespace baleen::cuda::attention
