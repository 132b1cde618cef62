#include <algorithm>
#include <vector>

#include "backend/cpu/attention.h"
#include "backend/cpu/operations.h"
#include "backend/host/rows.h"
#include "core/error.h"

namespace baleen::cpu {
namespace {

constexpr int kScalarCost = 8;  // of a channel, in elements of a vectorised loop
constexpr int kKeysPerTask = 8 * kKeyBlock;

EntryShape lone_key_head(int heads, int size) {
  return {.key_heads = 1, .group = heads, .width = size, .sizes = {size, size}};
}

struct SelectScratch {
  int rows;  // that are ranked at once
  size_t pitch;
  AttentionWorkspace* workspaces;
  WidenedBlock* widened;
  float* scores;
  uint32_t* orders;  // a row for each thread

  SelectScratch(Arena& arena, int threads, const IndexerShape& shape, int step_rows)
      : rows(std::min(step_rows, 4 * threads)),
        pitch(shape.most_keys > shape.kept ? round_up(shape.most_keys, kKeyBlock) : 0),
        workspaces(arena.take<AttentionWorkspace>(threads)),
        widened(arena.take<WidenedBlock>(threads)),
        scores(arena.take<float>(rows * pitch)),
        orders(arena.take<uint32_t>(threads * pitch)) {}
};

void keep_best(std::span<const float> scores, uint32_t* orders, std::span<int32_t> chosen) {
  std::ranges::transform(scores, orders, score_order);
  uint32_t* const last = orders + chosen.size() - 1;
  std::nth_element(orders, last, orders + scores.size(), std::greater());
  auto ties = std::count(orders, last + 1, *last);
  for (int32_t key = 0, taken = 0; taken < std::ssize(chosen); ++key) {
    const uint32_t order = score_order(scores[key]);
    if (order > *last || (order == *last && ties-- > 0)) chosen[taken++] = key;
  }
}

void rank_rows(const Context& context, const SelectArgs& args, const Cache& cache, std::span<const int> rows,
               const SelectScratch& scratch) {
  const auto scores_of = [&](int index) { return scratch.scores + index * scratch.pitch; };
  std::vector<std::pair<int, int>> tasks;  // an index into `rows`, and a first key
  for (int index = 0; index < std::ssize(rows); ++index) {
    for (int key = 0; key < cache.key_count(rows[index]); key += kKeysPerTask) tasks.emplace_back(index, key);
  }
  context.pool.run(static_cast<int>(tasks.size()), [&](int task, int thread) {
    const int row = rows[tasks[task].first];
    const int first = tasks[task].second;
    const Queries queries{.rows = args.queries.slice_rows(row, 1),
                          .sizes = cache.shape.sizes,
                          .heads = args.shape.heads,
                          .count = args.shape.heads};
    cache.for_each_block(row, 0, first, std::min(first + kKeysPerTask, cache.key_count(row)) - 1,
                         scratch.widened[thread], [&](const KeyBlock& block, Upcoming next) {
                           context.kernels.index_keys(queries, args.weights.row<float>(row), block, next,
                                                      scores_of(tasks[task].first) + block.first_position,
                                                      scratch.workspaces[thread]);
                         });
  });
  context.pool.run(static_cast<int>(rows.size()), [&](int index, int thread) {
    const size_t kept = args.shape.kept;
    keep_best(std::span(scores_of(index), cache.key_count(rows[index])),
              scratch.orders + thread * scratch.pitch, {args.chosen + rows[index] * kept, kept});
  });
}

}  // namespace

size_t attention_scratch_bytes(int threads, const CompressedShape& shape) {
  return scratch_bytes_of<GeneratedScratch>(threads, lone_key_head(shape.heads, CompressedShape::kHeadSize));
}

size_t attention_scratch_bytes(int threads, const IndexerShape& shape, int rows) {
  return scratch_bytes_of<SelectScratch>(threads, shape, rows);
}

void prepare_heads(const Context& context, const HeadsArgs& args) {
  const Cache cache(context.kernels, lone_key_head(1, args.size), args.layout, args.cache);
  context.pool.for_each_row(args.rows.rows, args.rows.cols * kScalarCost, [&](int r) {
    const std::vector<float> values = host::prepare_heads(args, r);
    if (values.empty()) return;
    uint16_t entry[CompressedShape::kHeadSize];
    context.kernels.narrow(values.data(), args.size, 1.0F, entry);
    cache.store(r, 0, entry);
  });
}

void pool(const Context& context, const PoolArgs& args) {
  context.pool.for_each_row(args.out.rows, args.projected.cols,
                            [&](int r) { host::keep_for_pooling(args, r); });
  context.pool.for_each_row(args.out.rows, args.channels() * kScalarCost,
                            [&](int r) { host::pool(args, r); });
}

void select_keys(const Context& context, const SelectArgs& args) {
  const Cache cache(context.kernels, lone_key_head(args.shape.heads, IndexerShape::kHeadSize), args.layout,
                    args.cache);
  std::vector<int> rows;
  for (int row = 0; row < args.queries.rows; ++row) {
    require(cache.key_count(row) <= args.shape.most_keys, "a row sees {} keys, and {} were planned",
            cache.key_count(row), args.shape.most_keys);
    if (cache.key_count(row) > args.shape.kept) rows.push_back(row);
  }
  Arena arena(args.scratch);
  const SelectScratch scratch(arena, context.pool.threads(), args.shape, args.queries.rows);
  for (size_t first = 0; first < rows.size(); first += scratch.rows)
    rank_rows(context, args, cache,
              std::span(rows).subspan(first, std::min<size_t>(scratch.rows, rows.size() - first)), scratch);
}

void compressed_attention(const Context& context, const CompressedAttentionArgs& args) {
  constexpr int kSize = CompressedShape::kHeadSize;
  const EntryShape shape = lone_key_head(args.shape.heads, kSize);
  const RowLayout layout = args.recent.layout.singly({0, args.out.rows});
  const Cache pooled(context.kernels, shape, args.pooled.layout, args.pooled.cache, args.pooled.keys);
  const Cache cache(context.kernels, shape, layout, args.recent.cache, args.recent.keys,
                    args.pooled.cache.data != nullptr ? &pooled : nullptr);
  prepare_heads(context, args.query_heads());
  Arena arena(args.scratch);
  attend_generated(context, {cache, args.queries, args.out, args.softmax_scale, args.sinks},
                   {arena, context.pool.threads(), shape});
  context.pool.for_each_row(args.out.rows, args.shape.heads * HeadsArgs::kRotary, [&](int r) {
    if (layout.positions[r] < 0) return;
    const Turn back = turn_at(args.rotary, HeadsArgs::kRotary / 2, -layout.positions[r]);
    for (int head = 1; head <= args.shape.heads; ++head) {
      uint16_t* channels = args.out.row<uint16_t>(r) + head * kSize - HeadsArgs::kRotary;
      context.kernels.rotate_adjacent(channels, back, channels);
    }
  });
}

}  // namespace baleen::cpu
