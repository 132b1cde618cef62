// Flash attention for prompt rows (attention/prefill.h), bound by reading shared memory. A block takes 128
// rows of one head, and each wave 16 of them, whose queries stay in its registers.
//
// Tiles of 64 keys lie at absolute positions and every row visits them in order, so a row's arithmetic is the
// same in any block. Keys past the end of the piece arrive as zeros.

#include "backend/cuda/attention/prefill.h"

#include "backend/cuda/portable/mixture.cuh"
#include "backend/cuda/portable/portable.h"

namespace baleen::cuda::portable {
namespace {

using namespace attention;

constexpr int kThreads = kPrefillRows / kFragmentRows * Lanes::kCount;
constexpr int kKeys = 64;
constexpr int kPartKeys = 32;  // that a wave has registers to score at once
constexpr int kKeyThreads = kThreads / kKeys;
constexpr int kMostStages = 3;
static_assert(kPrefillKeys % kKeys == 0);

// Keys come from the window, or from a BF16 cache if there is one.
struct Source {
  Window window;
  Cache cache;
  int group = 1;  // query heads for each key head
};

// In a tile, a token has its own key, its value, and then any key channels that all heads share.
template <int kSize, int kSharedKey>
struct Token {
  static constexpr int kOwnWidth = 2 * kSize;
  static constexpr int kKeyWidth = kSize + kSharedKey;
  static constexpr int kValueWidth = kSize;
  using Tile = Slabs<kKeys, kOwnWidth + kSharedKey>;
  static_assert(sizeof(Tile) <= Stages::kLargestBytes);

  const Bf16* own = nullptr;
  const Bf16* shared = nullptr;

  static __device__ __forceinline__ Token at(const Source& source, const Piece& piece, int head,
                                             int position) {
    const int slot = piece.slot_of(position);
    if constexpr (kSharedKey > 0) {
      return {source.window.expanded[slot] + head * kOwnWidth,
              source.window.entries[slot] + LatentShape::kLatent};
    } else {
      const Cache& cache = source.cache;
      const Bf16* entries = cache.data != nullptr
                                ? cache.bf16_token(cache.find(piece.segment.first_page, position))
                                : source.window.entries[slot];
      return {entries + head / source.group * kOwnWidth};
    }
  }
  // Where a run of the key lies in the tile.
  static constexpr int key_run(int run) { return run < kSize / kRunWidth ? run : run + kSize / kRunWidth; }
};

template <class Token>
__global__ void __launch_bounds__(kThreads, 1)
    prefill_kernel(const __grid_constant__ PrefillArgs args, const __grid_constant__ Source source,
                   const __grid_constant__ Pass pass, const Stages stages) {
  using Tile = typename Token::Tile;
  constexpr int kRuns = Token::kKeyWidth / kRunWidth;
  constexpr int kValueFragments = Token::kValueWidth / kFragmentRows;
  constexpr int kCopies = Tile::kRowChunks / kKeyThreads;
  let_next_kernel_start();
  // The last rows of a piece have the most keys, so they go first.
  const Piece piece = pass.find<&Piece::first_block>(blockIdx.y);
  const PromptSegment& segment = piece.segment;
  const int head = blockIdx.x;
  const int skipped = (piece.first_block + piece.blocks() - 1 - blockIdx.y) * kPrefillRows;
  const int end_key = min(segment.first_position + min(skipped + kPrefillRows, segment.rows), piece.end_key);
  const int first = skipped + wave_index() * kFragmentRows;  // of this wave's rows, in the segment
  const auto row_of_step = [&](int own) {
    return segment.first_row + min(first + left_row(own), segment.rows - 1);
  };
  const auto carried = [&](int own) -> Carried& {
    const int64_t row = row_of_step(own) - source.window.first_prompt_row;
    return source.window.carried[(row * args.heads + head) * Carried::kPerHead + own_quarter()];
  };
  wait_for_earlier_kernels();

  Fragment queries[kRuns];
#pragma unroll
  for (int run = 0; run < kRuns; ++run) {
    queries[run] = make_fragment([&](int own, int word) {
      const Bf16* query = args.queries[row_of_step(own)] + head * Token::kKeyWidth;
      return *reinterpret_cast<const uint32_t*>(query + run * kRunWidth + word_column(word));
    });
  }
  Mixture<kValueFragments> mixture;
  if (piece.first_key > 0) {
#pragma unroll
    for (int own = 0; own < kOwnRows; ++own) {
      const Carried& state = carried(own);
#pragma unroll
      for (int i = 0; i < 4 * kValueFragments; ++i) mixture.sums[i / 4].at[own][i % 4] = state.sums[i];
      mixture.largest[own] = state.largest;
      mixture.lane_total[own] = state.lane_total;
    }
  }

  const auto copy_keys = [&](int step, auto copy) {
    const int key = threadIdx.x / kKeyThreads;
    const int position = piece.first_key + step * kKeys + key;
    const Token token = Token::at(source, piece, head, min(position, end_key - 1));
#pragma unroll
    for (int i = 0; i < kCopies; ++i) {
      const int chunk = i * kKeyThreads + threadIdx.x % kKeyThreads;
      const bool own = i * kKeyThreads * kChunkWidth < Token::kOwnWidth;
      const Bf16* from =
          own ? token.own + chunk * kChunkWidth : token.shared + (chunk * kChunkWidth - Token::kOwnWidth);
      copy(i, Tile::offset(key, chunk), from, position < end_key);
    }
  };
  const auto attend = [&](int step, const std::byte* stage, auto refill) {
    const auto& tile = *reinterpret_cast<const Tile*>(stage);
    refill();
#pragma unroll 1
    for (int part = 0; part < kKeys / kPartKeys; ++part) {
      const int diagonal = segment.first_position + first - piece.first_key - step * kKeys - part * kPartKeys;
      if (first >= segment.rows || diagonal <= -kFragmentRows) return;
      constexpr int kCount = kPartKeys / kFragmentRows;
      Sums<> scores[kCount] = {};
#pragma unroll
      for (int run = 0; run < kRuns; ++run) {
#pragma unroll
        for (int f = 0; f < kCount; ++f)
          multiply_add_bf16(scores[f], queries[run], tile.right(part * kCount + f, Token::key_run(run)));
      }
      if (diagonal < kPartKeys - 1) hide_after(scores, [&](int own) { return diagonal + left_row(own); });
      mixture.add(scores, args.scale, [&](int fragment, int run) {
        return tile.transposed(kValueFragments + fragment, part * kPartKeys / kRunWidth + run,
                               Depth::kAsSummed);
      });
    }
  };
  run_pipeline<kCopies, kMostStages>(
      stages, ceil_div(end_key - piece.first_key, kKeys), [](int /*step*/, auto /*copy*/) {}, copy_keys,
      attend);

  // Rows that have seen all their keys are written, and the others keep their state for the next piece.
#pragma unroll
  for (int own = 0; own < kOwnRows; ++own) {
    float total = sum_over_quarters(mixture.lane_total[own]);
    if (first + left_row(own) >= segment.rows) continue;
    if (segment.first_position + first + left_row(own) < piece.end_key) {
      if (args.sinks != nullptr) total += power_of_two(base2_logit(args.sinks[head]) - mixture.largest[own]);
      mixture.store(args.out[row_of_step(own)] + head * Token::kValueWidth, own, total);
      continue;
    }
    Carried& state = carried(own);
#pragma unroll
    for (int i = 0; i < 4 * kValueFragments; ++i) state.sums[i] = mixture.sums[i / 4].at[own][i % 4];
    state.largest = mixture.largest[own];
    state.lane_total = mixture.lane_total[own];
  }
}

template <class Token>
void prefill(Queue& queue, const PrefillArgs& args, const Source& source, const Pass& pass) {
  const Stages stages = Stages::within(queue.shared_bytes(), sizeof(typename Token::Tile), kMostStages);
  queue.launch(
      "portable prefill", prefill_kernel<Token>,
      {.grid = dim3(args.heads, pass.blocks), .block = kThreads, .shared_bytes = stages.total_bytes()}, args,
      source, pass, stages);
}

void prefill_groups(Queue& queue, const PrefillArgs& args, const GroupedShape& shape, Source source,
                    const Pass& pass) {
  source.group = shape.heads / shape.kv_heads;
  (shape.head_size == 64 ? prefill<Token<64, 0>> : prefill<Token<128, 0>>)(queue, args, source, pass);
}

}  // namespace

void prefill_latent(Queue& queue, const PrefillArgs& args, const Window& window, const Pass& pass) {
  static_assert(LatentShape::kUnrotated == LatentShape::kValue);
  prefill<Token<LatentShape::kValue, LatentShape::kRotary>>(queue, args, {.window = window}, pass);
}

void prefill_from_cache(Queue& queue, const PrefillArgs& args, const GroupedShape& shape, const Cache& cache,
                        const Pass& pass) {
  prefill_groups(queue, args, shape, {.cache = cache}, pass);
}

void prefill_from_window(Queue& queue, const PrefillArgs& args, const GroupedShape& shape,
                         const Window& window, const Pass& pass) {
  prefill_groups(queue, args, shape, {.window = window}, pass);
}

}  // namespace baleen::cuda::portable
