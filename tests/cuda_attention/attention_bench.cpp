// attention_bench [PAGE_SIZE]: times attention on the first GPU with both kinds of cache, for the tables of
// docs/cuda-attention.md.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdlib>
#include <functional>
#include <string>
#include <type_traits>
#include <vector>

#include "backend/cuda/cuda.h"
#include "bench/timing.h"
#include "core/error.h"
#include "support/random.h"

namespace baleen::test {
namespace {

// Each layer has weights and pages of its own, so that L2 holds little from one turn to the next.
constexpr int kLayers = 8;
constexpr int kPoolTokens = 128 * 4096;
constexpr int kMostRows = 8192;
constexpr int kTrials = 7;
constexpr double kTrialSeconds = 0.003;

// Every request has `history` tokens in the cache, and adds `rows`.
struct Case {
  int requests = 0;
  int history = 0;
  int rows = 1;
  bool generated = false;

  int length() const { return history + rows; }
  std::string name() const {
    return generated ? fmt::format("decode {} x {}", requests, length())
                     : fmt::format("prefill {} x {} after {}", requests, rows, history);
  }
};

constexpr Case decode(int batch, int context) { return {batch, context - 1, 1, true}; }

constexpr std::array kCases = {decode(1, 160),   decode(32, 160),     decode(1, 4096),  decode(1, 32768),
                               decode(32, 4096), decode(128, 4096),   Case{1, 0, 2048}, Case{1, 0, 8192},
                               Case{256, 0, 8},  Case{1, 14336, 2048}};

double pairs_of(const Case& c) { return 1.0 * c.requests * c.rows * (c.history + (c.rows + 1) / 2.0); }

double flops_of(const GroupedShape& shape, const Case& c) {
  return 4 * pairs_of(c) * shape.heads * shape.head_size;
}

double flops_of(const LatentShape& shape, const Case& c) {
  using S = LatentShape;
  const double per_pair =
      c.generated ? S::cache_width() + S::kLatent : S::kUnrotated + S::kRotary + S::kValue;
  const double projected = c.requests * (c.generated ? 1 : c.length());
  return 2 * (pairs_of(c) * shape.heads * per_pair + projected * shape.up_projection().rows * S::kLatent);
}

// Device arrays that live as long as this does.
class Arrays {
 public:
  Arrays(Backend& backend, Stream& stream) : backend_(backend), stream_(stream) {}

  std::byte* take(size_t bytes) { return buffers_.emplace_back(backend_.allocate(bytes)).get(); }

  template <class T>
  T* copy(const std::vector<T>& values, size_t repeats = 1) {
    if (values.empty()) return nullptr;
    const size_t bytes = values.size() * sizeof(T);
    std::byte* to = take(bytes * repeats);
    for (size_t i = 0; i < repeats; ++i) stream_.upload(to + i * bytes, values.data(), bytes);
    stream_.synchronize();
    return reinterpret_cast<T*>(to);
  }

  Matrix random_rows(int cols, uint64_t seed, int distinct_rows = 128) {
    std::vector<uint16_t> values;
    for (const float value : random_matrix(distinct_rows, cols, seed).values)
      values.push_back(to_bf16(value));
    return {copy(values, kMostRows / distinct_rows), DType::kBf16, kMostRows, cols, cols};
  }

 private:
  Backend& backend_;
  Stream& stream_;
  std::vector<Buffer> buffers_;
};

template <class Shape>
class Rig {
 public:
  Rig(Backend& backend, const Shape& shape, int page_size, int pool_tokens = kPoolTokens)
      : backend_(backend), stream_(backend.make_stream()), arrays_(backend, *stream_), shape_(shape) {
    // With room for the longest requests' last pages.
    cache_ = {.page_size = page_size, .page_count = pool_tokens / page_size + 256};
    cache_.data =
        arrays_.take(cache_token_bytes(DType::kBf16, shape.cache_width()) * page_size * cache_.page_count);
    std::vector<PageId> pages;
    for (const int page : Random(1).permutation(cache_.page_count)) pages.push_back(PageId{page});
    pages_ = arrays_.copy(pages, 2);  // a request may run past the end
    ones_ = arrays_.copy(std::vector<float>(LatentShape::kLatent, 1));
    entries_ = arrays_.random_rows(shape.cache_width(), 2);
    if constexpr (kLatent) {
      queries_ = arrays_.random_rows(shape.heads * (LatentShape::kUnrotated + LatentShape::kRotary), 3);
      out_ = arrays_.random_rows(shape.heads * LatentShape::kValue, 4);
      for (auto& weights : weights_)
        weights = backend.pack_latent(shape, random_weight(shape.up_projection(), 5));
    } else {
      queries_ = arrays_.random_rows(shape.heads * shape.head_size, 3);
      out_ = arrays_.random_rows(queries_.cols, 4);
    }
  }

  // V3.2's, which then runs before each layer.
  void add_indexer(int most_keys) {
    constexpr int kSize = IndexerShape::kHeadSize;
    const IndexerShape shape = {64, 2048, most_keys};
    select_ = {
        .shape = shape,
        .queries = arrays_.random_rows(shape.heads * kSize, 6),
        .weights = {arrays_.copy(random_matrix(kMostRows, shape.heads, 7).values), DType::kF32, kMostRows,
                    shape.heads, shape.heads},
        .cache = {arrays_.take(cache_token_bytes(DType::kBf16, kSize) * cache_.page_size * cache_.page_count),
                  cache_.page_size, cache_.page_count},
        .chosen = reinterpret_cast<int32_t*>(arrays_.take(sizeof(int32_t) * kMostRows * shape.kept))};
    index_keys_ = arrays_.random_rows(kSize, 8, kMostRows);
  }

  // Writes every page, as prompts of one page each.
  void fill_cache(DType dtype) {
    cache_.fp8 = select_.cache.fp8 = dtype == DType::kFp8;
    const Case prompts = {.requests = kMostRows / cache_.page_size, .rows = cache_.page_size};
    Arrays arrays(backend_, *stream_);
    const Scratch scratch = scratch_for(prompts, arrays);
    for (int first = 0; first < cache_.page_count; first += prompts.requests) {
      step(prompts, first, 0, scratch, arrays)();
    }
    stream_->synchronize();
  }

  // Of one layer.
  double seconds(const Case& c) {
    Arrays arrays(backend_, *stream_);
    const Scratch scratch = scratch_for(c, arrays);
    std::vector<std::function<void()>> layers;
    for (int i = 0; i < kLayers; ++i)
      layers.push_back(step(c, i * c.requests * pages_of(c), i, scratch, arrays));
    const auto enqueue = [&] {
      for (const auto& layer : layers) layer();
    };
    const std::unique_ptr<Graph> graph = c.generated ? stream_->capture(enqueue) : nullptr;
    const auto time = [&](int turns) {
      const auto start = std::chrono::steady_clock::now();
      for (int turn = 0; turn < turns; ++turn) graph ? stream_->replay(*graph) : enqueue();
      stream_->synchronize();
      return seconds_between(start, std::chrono::steady_clock::now()) / turns;
    };
    time(1);
    const int turns = 1 + static_cast<int>(kTrialSeconds / time(1));
    std::vector<double> trials(kTrials);
    for (double& trial : trials) trial = time(turns);
    return median(trials) / kLayers;
  }

 private:
  static constexpr bool kLatent = std::is_same_v<Shape, LatentShape>;

  int pages_of(const Case& c) const { return ceil_div(c.length(), cache_.page_size); }

  Scratch scratch_for(const Case& c, Arrays& arrays) const {
    const StepLimits limits = {c.requests * c.rows, c.generated ? c.requests : 0,
                               c.generated ? 0 : c.requests, index_keys_.present()};
    const size_t bytes = std::max(backend_.attention_scratch_bytes(shape_, limits),
                                  backend_.attention_scratch_bytes(select_.shape, limits));
    return {arrays.take(bytes), bytes};
  }

  std::function<void()> step(const Case& c, int first_page, int layer, Scratch scratch, Arrays& arrays) {
    std::vector<int32_t> positions;
    std::vector<int32_t> first_pages;
    std::vector<PromptSegment> segments;
    for (int request = 0; request < c.requests; ++request) {
      const int page = (first_page + request * pages_of(c)) % cache_.page_count;
      if (!c.generated) segments.push_back({request * c.rows, c.rows, c.history, page});
      for (int position = c.history; position < c.length(); ++position) positions.push_back(position);
      first_pages.resize(positions.size(), page);
    }
    const RowLayout layout = {.generated_rows = c.generated ? c.requests : 0,
                              .positions = arrays.copy(positions),
                              .first_pages = arrays.copy(first_pages),
                              .pages = pages_,
                              .segments = arrays.copy(segments)};
    return [this, layout, segments, layer, scratch, rows = c.requests * c.rows] {
      RowLayout whole = layout;
      whole.host_segments = segments;
      attend(whole, rows, layer, scratch);
    };
  }

  KeyChoice choose(const RowLayout& layout, int rows, Scratch scratch) {
    if (!index_keys_.present()) return {};
    SelectArgs args = select_;
    args.queries.rows = args.weights.rows = rows;
    args.layout = layout;
    args.scratch = scratch;
    for (const auto& [heads, cache] :
         {std::pair{index_keys_.slice_rows(0, rows), args.cache}, {args.queries, {}}}) {
      stream_->prepare_heads({.rows = heads,
                              .size = IndexerShape::kHeadSize,
                              .rotary = {ones_},
                              .rotation = HeadsArgs::Rotation::kFirstHalves,
                              .rounding = HeadsArgs::Rounding::kHadamardFp8,
                              .layout = layout,
                              .cache = cache});
    }
    stream_->select_keys(args);
    return {.kept = args.shape.kept, .chosen = args.chosen};
  }

  void attend(const RowLayout& layout, int rows, [[maybe_unused]] int layer, Scratch scratch) {
    const Matrix entries = entries_.slice_rows(0, rows);
    if constexpr (kLatent) {
      stream_->latent_attention({.queries = queries_.slice_rows(0, rows),
                                 .latents = entries,
                                 .norm_weight = ones_,
                                 .weights = weights_[layer].get(),
                                 .rotary = {ones_},
                                 .softmax_scale = 0.1F,
                                 .layout = layout,
                                 .cache = cache_,
                                 .out = out_.slice_rows(0, rows),
                                 .scratch = scratch,
                                 .keys = choose(layout, rows, scratch)});
    } else {
      const int half = entries.cols / 2;
      stream_->grouped_attention({.shape = shape_,
                                  .queries = queries_.slice_rows(0, rows),
                                  .keys = entries.slice_cols(0, half),
                                  .values = entries.slice_cols(half, half),
                                  .rotary = {ones_},
                                  .softmax_scale = 0.1F,
                                  .layout = layout,
                                  .cache = cache_,
                                  .out = out_.slice_rows(0, rows),
                                  .scratch = scratch});
    }
  }

  Backend& backend_;
  std::unique_ptr<Stream> stream_;
  Arrays arrays_;
  Shape shape_;
  PagedCache cache_;
  const PageId* pages_ = nullptr;
  const float* ones_ = nullptr;  // the norm's weight, and the frequencies
  Matrix queries_;
  Matrix entries_;
  Matrix out_;
  SelectArgs select_;
  Matrix index_keys_;  // absent without an indexer
  std::array<std::unique_ptr<PackedLatent>, kLayers> weights_;
};

template <class Shape>
void report(Backend& backend, const Ceilings& ceilings, int page_size, const char* title,
            const Shape& shape) {
  Rig rig(backend, shape, page_size);
  std::array<std::string, kCases.size()> lines;
  for (const DType dtype : {DType::kBf16, DType::kFp8}) {
    rig.fill_cache(dtype);
    for (size_t i = 0; i < kCases.size(); ++i) {
      const Case& c = kCases[i];
      const double bytes = 1.0 * c.requests * c.length() * cache_token_bytes(dtype, shape.cache_width());
      const double bound =
          std::max(bytes / ceilings.read_bytes_per_second, flops_of(shape, c) / ceilings.bf16_flops);
      const double seconds = rig.seconds(c);
      lines[i] += fmt::format("{:10.1f} ({:2.0f}%)", seconds * 1e6, 100 * bound / seconds);
    }
  }
  fmt::print("\n{:32}{:>16}{:>16}\n", title, "BF16 cache", "FP8 cache");
  for (size_t i = 0; i < kCases.size(); ++i) fmt::print("{:32}{}\n", kCases[i].name(), lines[i]);
}

void report_sparse(Backend& backend, int page_size) {
  constexpr Case kLong = decode(32, 128'000);
  fmt::print("\n{:32}{:>10}{:>10}{:>10}\n", kLong.name(), "dense", "sparse", "ratio");
  for (const int heads : {16, 128}) {
    for (const DType dtype : {DType::kBf16, DType::kFp8}) {
      std::array<double, 2> seconds = {};
      for (const int sparse : {0, 1}) {
        Rig rig(backend, LatentShape{heads, DType::kFp8}, page_size, kLong.requests * kLong.length());
        if (sparse == 1) rig.add_indexer(kLong.length());
        rig.fill_cache(dtype);
        seconds[sparse] = rig.seconds(kLong);
      }
      fmt::print("{:32}{:10.0f}{:10.0f}{:10.2f}\n", fmt::format("{} heads, {} cache", heads, name_of(dtype)),
                 seconds[0] * 1e6, seconds[1] * 1e6, seconds[1] / seconds[0]);
    }
  }
}

void run(int page_size) {
  require(page_size >= 1 && page_size <= 256, "the page size must be a number from 1 to 256");
  const std::unique_ptr<Backend> backend = make_cuda_backend();
  const Ceilings ceilings = backend->measure_ceilings();
  fmt::print("{}: {:.0f} GB/s, {:.0f} TFLOP/s. Microseconds a layer, and the share of the bound.\n",
             backend->traits().name, ceilings.read_bytes_per_second / 1e9, ceilings.bf16_flops / 1e12);
  report(*backend, ceilings, page_size, "Latent, 16 heads", LatentShape{16});
  report(*backend, ceilings, page_size, "Latent, 128 heads", LatentShape{128, DType::kFp8});
  report(*backend, ceilings, page_size, "Grouped, 32 on 8 of size 128", GroupedShape{32, 8, 128});
  report(*backend, ceilings, page_size, "Grouped, 16 on 8 of size 64", GroupedShape{16, 8, 64});
  report_sparse(*backend, page_size);
}

}  // namespace
}  // namespace baleen::test

int main(int argc, char** argv) {
  try {
    baleen::test::run(argc > 1 ? std::atoi(argv[1]) : 16);
  } catch (const baleen::Error& error) {
    fmt::print(stderr, "attention_bench: {}\n", error.what());
    return 1;
  }
}
