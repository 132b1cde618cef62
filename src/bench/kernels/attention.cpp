// Nothing is rotated here, as all frequencies are zero. So an entry of a cache is one of a few hundred known
// rows wherever it lies, and a formula need only count how often a row meets each.

#include <numeric>
#include <set>

#include "bench/kernels/trials.h"
#include "bench/random_weight.h"
#include "core/error.h"

namespace baleen::kernels {
namespace {

constexpr int kDistinctEntries = 509;
constexpr int kPageSize = 16;
constexpr float kLargest = 1.7F;  // for a mean square of about 1
constexpr float kScale = 0.07F;
constexpr int kUsualContext = 4096;
constexpr double kTolerance = 0.02;
// V4-Pro's.
constexpr int kWindow = 128;
constexpr int kKeptKeys = 1024;
constexpr int kIndexerHeads = 64;

// Every request has `context` tokens, of which the last `rows` are new.
struct Load {
  int requests = 0;
  int context = 0;
  int rows = 1;

  int all_rows() const { return requests * rows; }
  double pairs() const { return 1.0 * all_rows() * (context - (rows - 1) / 2.0); }
};

double dot(std::span<const float> a, std::span<const float> b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

void normalize(std::span<float> values) {
  const auto inverse =
      static_cast<float>(1 / std::sqrt(dot(values, values) / static_cast<double>(values.size())));
  for (float& value : values) value *= inverse;
}

// A cache with pages in random order, and several batches that have their own.
class Pool {
 public:
  // store(rows, layout, cache) writes the entries of one prompt.
  using Store = std::function<void(const Matrix&, const RowLayout&, const PagedCache&)>;

  Pool(Trials& trials, Arrays& arrays, const Load& load, int width, const Store& store)
      : load_(load),
        pages_each_(ceil_div(load.context, kPageSize)),
        bytes_(static_cast<double>(cache_token_bytes(trials.activations(), width)) * load.requests *
               load.context),
        copies_(Trials::copies_of(bytes_)),
        pages_(static_cast<size_t>(copies_) * load.requests * pages_each_) {
    constexpr int kFirstTokens = kDistinctEntries * kPageSize;
    rows_ = arrays.random(trials.activations(), std::max(kFirstTokens, load.all_rows()), width, kLargest,
                          kDistinctEntries);
    const size_t page_bytes = cache_token_bytes(trials.activations(), width) * kPageSize;
    cache_ = {.page_size = kPageSize,
              .page_count = std::max(static_cast<int>(pages_.size()), kDistinctEntries)};
    cache_.data = arrays.take<std::byte>(page_bytes * cache_.page_count);

    // Prompts of a page each fill the first pages, and the others are copies.
    std::vector<PageId> in_order(kDistinctEntries);
    for (int page = 0; page < kDistinctEntries; ++page) in_order[page] = PageId{page};
    std::vector<PromptSegment> segments;
    store(rows_.slice_rows(0, kFirstTokens),
          lay_out(arrays, {kDistinctEntries, kPageSize, kPageSize}, arrays.copy(in_order), segments), cache_);
    arrays.repeat(cache_.data, page_bytes * kDistinctEntries, page_bytes * cache_.page_count);

    for (size_t i = 0; i < pages_.size(); ++i) {
      pages_[i] = static_cast<PageId>(i);
      std::swap(pages_[i], pages_[mix64(i) % (i + 1)]);
    }
    layout_ = lay_out(arrays, load, arrays.copy(pages_), segments_);
    for (int row = 0; row < kDistinctEntries; ++row) entries.push_back(arrays.read_row(rows_, row));
  }

  const PagedCache& cache() const { return cache_; }
  int copies() const { return copies_; }
  double bytes() const { return bytes_; }
  Matrix new_entries() const { return rows_.slice_rows(0, load_.all_rows()); }
  RowLayout layout(int copy) const {
    RowLayout layout = layout_;
    layout.pages += static_cast<ptrdiff_t>(copy) * load_.requests * pages_each_;
    return layout;
  }

  // Which of the entries the last copy's last request has at a position, until `new_entries` are stored.
  int entry_at(int position) const {
    const auto page = static_cast<int>(pages_[pages_.size() - pages_each_ + position / kPageSize]);
    return (page % kDistinctEntries * kPageSize + position % kPageSize) % kDistinctEntries;
  }

  // The first `width` channels of the entries, averaged by a softmax in which each counts so often.
  std::vector<float> attend(std::span<const float> query, std::span<const int> counts, size_t width,
                            double sink = 0) const {
    std::vector<double> sums(width);
    double total = sink;
    for (size_t i = 0; i < entries.size(); ++i) {
      const double weight = counts[i] * std::exp(kScale * dot(query, entries[i]));
      total += weight;
      for (size_t c = 0; c < width; ++c) sums[c] += weight * entries[i][c];
    }
    std::vector<float> mean(width);
    std::ranges::transform(sums, mean.begin(), [&](double sum) { return static_cast<float>(sum / total); });
    return mean;
  }

  std::vector<std::vector<float>> entries;

 private:
  static RowLayout lay_out(Arrays& arrays, const Load& load, const PageId* pages,
                           std::vector<PromptSegment>& segments) {
    std::vector<int32_t> positions;
    std::vector<int32_t> first_pages;
    for (int request = 0; request < load.requests; ++request) {
      const int first_page = request * ceil_div(load.context, kPageSize);
      if (load.rows > 1)
        segments.push_back({request * load.rows, load.rows, load.context - load.rows, first_page});
      for (int position = load.context - load.rows; position < load.context; ++position)
        positions.push_back(position);
      first_pages.resize(positions.size(), first_page);
    }
    return {load.rows > 1 ? 0 : load.requests,
            arrays.copy(positions),
            arrays.copy(first_pages),
            pages,
            arrays.copy(segments),
            segments};
  }

  Load load_;
  int pages_each_;
  double bytes_;  // that a batch has
  int copies_;
  std::vector<PageId> pages_;
  Matrix rows_;
  PagedCache cache_;
  std::vector<PromptSegment> segments_;
  RowLayout layout_;
};

Pool::Store store_heads(Trials& trials, Arrays& arrays) {
  return [&](const Matrix& rows, const RowLayout& layout, const PagedCache& cache) {
    trials.stream().prepare_heads({.rows = rows,
                                   .size = rows.cols,
                                   .rotary = {arrays.zeros<float>(HeadsArgs::kRotary)},
                                   .layout = layout,
                                   .cache = cache});
  };
}

void compare_head(Mismatch& mismatch, const Pool& pool, const RandomWeight& up, int head,
                  std::span<const float> query, std::span<const int> counts, std::span<const float> out) {
  using S = LatentShape;
  const int first_row = head * (S::kUnrotated + S::kValue);
  std::vector<float> absorbed(S::kLatent);
  for (int i = 0; i < S::kUnrotated; ++i)
    std::ranges::transform(absorbed, up.row(first_row + i), absorbed.begin(),
                           [&](float sum, float weight) { return sum + query[i] * weight; });
  absorbed.insert(absorbed.end(), query.begin() + S::kUnrotated, query.end());
  const std::vector<float> mean = pool.attend(absorbed, counts, S::kLatent);
  for (int i = 0; i < S::kValue; ++i) mismatch.add(out[i], up.dot(first_row + S::kUnrotated + i, mean));
}

void time_latent(Trials& trials, const LatentShape& shape, std::span<const Load> loads) {
  using S = LatentShape;
  constexpr int kQuery = S::kUnrotated + S::kRotary;
  const RandomWeight up(shape.up_projection());
  std::vector<std::unique_ptr<PackedLatent>> copies(
      Trials::copies_of(static_cast<double>(up.shape().bytes())));
  for (std::unique_ptr<PackedLatent>& copy : copies) copy = trials.backend.pack_latent(shape, up.source());
  const LatentShape one_head = {1, shape.dtype};
  const auto few_weights =
      trials.backend.pack_latent(one_head, RandomWeight(one_head.up_projection()).source());

  for (const Load& load : loads) {
    Arrays arrays = trials.arrays();
    const auto arguments = [&](const PackedLatent& weights, const Matrix& latents, const RowLayout& layout,
                               const PagedCache& cache) {
      const StepLimits limits = {latents.rows, layout.generated_rows,
                                 static_cast<int>(layout.host_segments.size())};
      return LatentAttentionArgs{
          .queries =
              arrays.random(trials.activations(), latents.rows, weights.shape.heads * kQuery, kLargest),
          .latents = latents,
          .norm_weight = arrays.copy(std::vector(S::kLatent, 1.0F)),
          .weights = &weights,
          .rotary = {arrays.zeros<float>(S::kRotary)},
          .softmax_scale = kScale,
          .layout = layout,
          .cache = cache,
          .out = arrays.matrix(trials.activations(), latents.rows, weights.shape.heads * S::kValue),
          .scratch = arrays.scratch(trials.backend.attention_scratch_bytes(weights.shape, limits))};
    };
    Pool pool(trials, arrays, load, S::cache_width(), [&](const auto&... rest) {
      trials.stream().latent_attention(arguments(*few_weights, rest...));
    });
    for (std::vector<float>& entry : pool.entries) normalize(std::span(entry).first(S::kLatent));
    LatentAttentionArgs args = arguments(*copies.front(), pool.new_entries(), pool.layout(0), pool.cache());
    const int last = load.all_rows() - 1;
    const std::vector<float> queries = arrays.read_row(args.queries, last);

    const double per_pair = load.rows == 1 ? S::cache_width() + S::kLatent : kQuery + S::kValue;
    const double projected = load.requests * (load.rows == 1 ? 1.0 : load.context);
    const int calls = round_up(static_cast<int>(copies.size()), pool.copies());
    trials.measure(
        {.shape = fmt::format("latent, {} heads, {} keys", shape.heads, load.context),
         .rows = load.all_rows(),
         .bytes = pool.bytes() + static_cast<double>(up.shape().bytes()),
         .flops = 2 * (load.pairs() * shape.heads * per_pair + projected * up.shape().rows * S::kLatent),
         .tolerance = kTolerance},
        load.rows == 1 && !trials.backend.traits().host_memory ? calls : pool.copies(),
        [&](int call) {
          args.weights = copies[call % copies.size()].get();
          args.layout = pool.layout(call % pool.copies());
          trials.stream().latent_attention(args);
        },
        [&] {
          std::vector<int> counts(kDistinctEntries);
          for (int position = 0; position < load.context - load.rows; ++position)
            ++counts[pool.entry_at(position)];
          for (int i = 0; i < load.rows; ++i) ++counts[(last - i) % kDistinctEntries];
          const std::vector<float> out = arrays.read_row(args.out, last);
          Mismatch mismatch;
          for (const size_t head : samples_of(shape.heads, 3))
            compare_head(mismatch, pool, up, static_cast<int>(head),
                         std::span(queries).subspan(head * kQuery, kQuery), counts,
                         std::span(out).subspan(head * S::kValue));
          return mismatch.relative();
        });
  }
}

// Each row has a window, and chosen keys that are spread over its context.
void time_compressed(Trials& trials, const CompressedShape& shape, const Load& load) {
  constexpr size_t kSize = CompressedShape::kHeadSize;
  Arrays arrays = trials.arrays();
  const Pool pool(trials, arrays, load, kSize, store_heads(trials, arrays));
  const int rows = load.all_rows();
  const std::vector<int32_t> chosen = samples_of(load.context - load.rows, kKeptKeys);
  auto* all_chosen = arrays.take<int32_t>(rows * chosen.size());
  trials.stream().upload(all_chosen, chosen.data(), std::span(chosen).size_bytes());
  arrays.repeat(all_chosen, std::span(chosen).size_bytes(), rows * std::span(chosen).size_bytes());
  const RowLayout layout = pool.layout(0);
  CompressedAttentionArgs args = {
      .shape = shape,
      .queries = arrays.random(trials.activations(), rows, shape.heads * static_cast<int>(kSize), kLargest),
      .rotary = {arrays.zeros<float>(HeadsArgs::kRotary)},
      .softmax_scale = kScale,
      .sinks = arrays.zeros<float>(shape.heads),
      .recent = {layout, pool.cache(), {.window = kWindow}},
      .pooled = {layout, pool.cache(), {.kept = kKeptKeys, .chosen = all_chosen}},
      .out = arrays.matrix(trials.activations(), rows, shape.heads * static_cast<int>(kSize)),
      .scratch = arrays.scratch(trials.backend.attention_scratch_bytes(
          shape, {rows, layout.generated_rows, static_cast<int>(layout.host_segments.size()), true}))};
  std::vector<float> query = arrays.read_row(args.queries.slice_cols(0, kSize), rows - 1);
  normalize(query);
  constexpr int kKeys = kWindow + kKeptKeys;
  trials.measure(
      {.shape = fmt::format("compressed, {} heads, {} keys", shape.heads, kKeys),
       .rows = rows,
       .bytes = pool.bytes() * kKeys / load.context,
       .flops = 4.0 * rows * kKeys * shape.heads * kSize,
       .tolerance = kTolerance},
      pool.copies(),
      [&](int copy) {
        args.recent.layout = args.pooled.layout = pool.layout(copy);
        trials.stream().compressed_attention(args);
      },
      [&] {
        std::vector<int> counts(kDistinctEntries);
        for (const int position : chosen) ++counts[pool.entry_at(position)];
        for (int i = 1; i <= kWindow; ++i) ++counts[pool.entry_at(load.context - i)];
        const std::vector<float> out = arrays.read_row(args.out, rows - 1);
        Mismatch mismatch;
        for (size_t c = 0; const float wanted : pool.attend(query, counts, kSize, 1))
          mismatch.add(out[c++], wanted);
        return mismatch.relative();
      });
}

}  // namespace

void decode(Trials& trials, const LayerShapes& shapes) {
  std::vector<Load> loads;
  for (const int requests : trials.loads({1, 32, 128}, 32)) loads.push_back({requests, kUsualContext});
  if (shapes.compressed_heads > 0) {
    for (const Load& load : loads) time_compressed(trials, {shapes.compressed_heads}, load);
  }
  if (loads.front().requests == 1) loads.insert(loads.begin() + 1, {1, 8 * kUsualContext});
  for (const LatentShape& shape : shapes.latents) time_latent(trials, shape, loads);
}

void prefill(Trials& trials, const LayerShapes& shapes) {
  std::vector<Load> loads;
  for (const int rows : trials.loads({512, 4096})) {
    if (rows == 1) continue;
    loads.push_back({1, rows, rows});
    if (shapes.compressed_heads > 0)
      time_compressed(trials, {shapes.compressed_heads}, {1, kUsualContext + rows, rows});
  }
  for (const LatentShape& shape : shapes.latents) time_latent(trials, shape, loads);
}

void select(Trials& trials, const LayerShapes& shapes) {
  if (shapes.compressed_heads == 0) return;
  constexpr size_t kSize = IndexerShape::kHeadSize;
  const IndexerShape shape = {kIndexerHeads, kKeptKeys, 8 * kUsualContext};
  for (const int rows : trials.loads({1, 32, 128}, 1)) {
    Arrays arrays = trials.arrays();
    const Pool pool(trials, arrays, {rows, shape.most_keys}, kSize, store_heads(trials, arrays));
    SelectArgs args = {
        .shape = shape,
        .queries = arrays.random(trials.activations(), rows, shape.heads * static_cast<int>(kSize), kLargest),
        .weights = arrays.random(DType::kF32, rows, shape.heads, 1),
        .cache = pool.cache(),
        .chosen = arrays.zeros<int32_t>(static_cast<size_t>(rows) * shape.kept),
        .scratch = arrays.scratch(trials.backend.attention_scratch_bytes(shape, {rows, rows, 0, true}))};
    trials.measure(
        {.shape = fmt::format("{} of {} keys", shape.kept, shape.most_keys),
         .rows = rows,
         .bytes = pool.bytes(),
         .flops = 2.0 * rows * shape.most_keys * shape.heads * kSize,
         .tolerance = 1e-4},
        pool.copies(),
        [&](int copy) {
          args.layout = pool.layout(copy);
          trials.stream().select_keys(args);
        },
        [&] {
          const std::vector<float> queries = arrays.read_row(args.queries, rows - 1);
          const std::vector<float> weights = arrays.read_row(args.weights, rows - 1);
          std::vector<double> scores(kDistinctEntries);
          for (size_t i = 0; i < scores.size(); ++i) {
            for (size_t head = 0; head < weights.size(); ++head)
              scores[i] +=
                  weights[head] *
                  std::max(dot(std::span(queries).subspan(head * kSize, kSize), pool.entries[i]), 0.0);
          }
          // The scores of the chosen keys, in order, must be the best of all.
          std::multiset<double, std::greater<>> all;
          std::multiset<double, std::greater<>> chosen;
          for (int position = 0; position < shape.most_keys; ++position)
            all.insert(scores[pool.entry_at(position)]);
          for (const int position :
               arrays.read(args.chosen + static_cast<ptrdiff_t>(rows - 1) * shape.kept, shape.kept))
            chosen.insert(scores[pool.entry_at(std::clamp(position, 0, shape.most_keys - 1))]);
          Mismatch mismatch;
          for (auto best = all.begin(); const double got : chosen) mismatch.add(got, *best++);
          return mismatch.relative();
        });
  }
}

}  // namespace baleen::kernels
