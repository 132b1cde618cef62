#include "ops/attention_script.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "support/compare.h"
#include "support/random.h"
#include "support/workbench.h"

namespace baleen::test {
namespace {

using Token = std::pair<int, int>;  // request and position
constexpr Token kPadding{-1, -1};

struct StepRows {
  std::vector<Token> tokens;
  std::vector<PromptSegment> segments;
  int generated_rows = 0;
};

StepRows lay_out(const std::vector<Piece>& step, const std::vector<int32_t>& table_starts) {
  StepRows rows;
  for (const Piece& piece : step) {
    if (piece.role == Piece::Role::kPrompt) {
      rows.segments.push_back({static_cast<int32_t>(rows.tokens.size()), piece.rows, piece.first_position,
                               table_starts[piece.request]});
    } else {
      rows.generated_rows += piece.rows;
    }
    for (int i = 0; i < piece.rows; ++i) {
      rows.tokens.push_back(
          piece.role == Piece::Role::kPadding ? kPadding : Token{piece.request, piece.first_position + i});
    }
  }
  return rows;
}

HostMatrix inputs_of(const std::vector<Token>& tokens, int cols, uint64_t seed, float deviation = 1.0F) {
  HostMatrix inputs(0, cols);
  for (const Token& token : tokens) {
    inputs.append_rows(
        token == kPadding
            ? HostMatrix(1, cols, NAN)
            : random_matrix(1, cols, mix64(mix64(seed) + token.first) + token.second, deviation));
  }
  return inputs;
}

// By the definition in ops/attention.h.
HostMatrix through_fp8(HostMatrix entry) {
  for (int first = 0; first < entry.cols; first += kCacheGroup) {
    const std::span run(entry.row(0) + first, kCacheGroup);
    double largest = 0;
    for (const float value : run)
      largest = std::isnan(value) ? INFINITY : std::max<double>(largest, std::abs(value));
    const double scale =
        std::max<double>(std::exp2(std::ceil(std::log2(largest / kFp8Max))), kSmallestCacheScale);
    for (float& value : run) {
      value = std::isinf(scale)
                  ? NAN
                  : static_cast<float>(from_fp8(to_fp8(static_cast<float>(value / scale))) * scale);
    }
  }
  return entry;
}

// Rows that see too few keys to choose among get lists that are far out of bounds.
KeyChoice choose_keys(Workbench& bench, const std::vector<Token>& tokens, int kept, int ratio = 1) {
  if (kept == 0) return {};
  std::vector<int32_t> chosen;
  for (const auto& [request, position] : tokens) {
    const int visible = (position + 1) / ratio;
    std::vector<int> own =
        visible > kept ? Random(position).permutation(visible) : std::vector(kept, 1 << 28);
    own.resize(kept);
    std::ranges::sort(own);
    chosen.insert(chosen.end(), own.begin(), own.end());
  }
  return {.kept = kept, .chosen = bench.array(chosen)};
}

const float* random_sinks(Workbench& bench, int heads) {
  return bench.array(random_matrix(1, heads, 8, 3.0F).values);
}

// One attention layer of any kind, with its caches.
class Layer {
 public:
  Layer(Backend& backend, const AttentionShape& shape, const AttentionScript& script,
        const StepLimits& limits)
      : backend_(backend), shape_(shape), limits_(limits), entries_(script.entries), memory_(backend) {
    const int width = std::visit([](const auto& s) { return s.cache_width(); }, shape);
    const size_t token_bytes = cache_token_bytes(script.fp8 ? DType::kFp8 : memory_.activation(), width);
    cache_ = {memory_.scratch(token_bytes * script.page_size * script.page_count).data(), script.page_size,
              script.page_count, script.fp8};
    const LatentShape* latent = std::get_if<LatentShape>(&shape);
    if (const auto* sparse = std::get_if<SparseShape>(&shape)) {
      latent = sparse;
      limits_.chosen_keys = true;
    }
    if (latent != nullptr) weights_ = backend.pack_latent(*latent, random_weight(latent->up_projection(), 1));
    if (const auto* pooled = std::get_if<PooledShape>(&shape); pooled != nullptr && pooled->ratio > 0) {
      pooled_ = cache_;
      pooled_.tokens_per_entry = pooled->ratio;
      pooled_.data = memory_.scratch(token_bytes * pooled_.page_entries() * script.page_count).data();
    }
    memory_.finish();
  }

  HostMatrix attend(Workbench& bench, const std::vector<Token>& tokens, const RowLayout& layout) {
    const Matrix out = std::visit([&](const auto& s) { return enqueue(bench, s, tokens, layout); }, shape_);
    HostMatrix result = bench.read(out);
    memory_.finish();
    return result;
  }

 private:
  HostMatrix queries_of(const std::vector<Token>& tokens, int cols, uint64_t seed) const {
    return inputs_of(tokens, cols, seed, entries_ ? 1 / entries_->size : 1.0F);
  }

  HostMatrix entries_of(const std::vector<Token>& tokens, int width) const {
    HostMatrix rows(0, width);
    for (const Token& token : tokens) {
      rows.append_rows(token == kPadding ? HostMatrix(1, width, NAN)
                                         : entries_->make(token.first, token.second, width));
    }
    return rows;
  }

  Rotary rotary(Workbench& bench, int pairs) const {
    std::vector<float> frequencies(pairs);
    if (entries_) return {bench.array(frequencies)};
    for (int i = 0; i < pairs; ++i) {
      frequencies[i] = std::pow(10000.0F, -static_cast<float>(i) / static_cast<float>(pairs));
    }
    return {bench.array(frequencies), 1.1F};
  }

  // Scores then have a deviation of about two, so that single keys matter even among thousands.
  static float softmax_scale(int channels) { return 1.8F / std::sqrt(static_cast<float>(channels)); }

  Matrix enqueue(Workbench& bench, const LatentShape& shape, const std::vector<Token>& tokens,
                 const RowLayout& layout, int kept = 0) {
    constexpr int kQuery = LatentShape::kUnrotated + LatentShape::kRotary;
    std::vector<float> norm_weight(LatentShape::kLatent);
    Random random(2);
    for (float& value : norm_weight) value = random.uniform(0.5F, 1.5F);
    float norm_eps = 0.1F;  // large enough to show
    HostMatrix latents =
        entries_ ? entries_of(tokens, shape.cache_width()) : inputs_of(tokens, shape.cache_width(), 4);
    if (entries_) {
      // The mean square vanishes next to this, so the norm multiplies by exactly `size`.
      norm_eps = 0x1p40F;
      std::ranges::fill(norm_weight, 0x1p20F * entries_->size);
      for (int r = 0; r < latents.rows; ++r) {
        for (float& value : std::span(latents.row(r), LatentShape::kLatent)) value /= entries_->size;
      }
    }
    const DType dtype = bench.activation();
    const LatentAttentionArgs args{
        .queries =
            bench.input(queries_of(tokens, shape.heads * kQuery, 3), dtype, Workbench::Access::kWritable),
        .latents = bench.input(latents, dtype),
        .norm_weight = bench.array(norm_weight),
        .norm_eps = norm_eps,
        .weights = weights_.get(),
        .rotary = rotary(bench, LatentShape::kRotary / 2),
        .softmax_scale = softmax_scale(kQuery),
        .layout = layout,
        .cache = cache_,
        .out = bench.output(static_cast<int>(tokens.size()), shape.heads * LatentShape::kValue, dtype),
        .scratch = bench.scratch(backend_.attention_scratch_bytes(shape, limits_)),
        .keys = choose_keys(bench, tokens, kept)};
    bench.stream().latent_attention(args);
    return args.out;
  }

  Matrix enqueue(Workbench& bench, const GroupedShape& shape, const std::vector<Token>& tokens,
                 const RowLayout& layout, int window = 0, const float* sinks = nullptr) {
    const int query_width = shape.heads * shape.head_size;
    const int key_width = shape.kv_heads * shape.head_size;
    const HostMatrix both =
        entries_ ? entries_of(tokens, shape.cache_width())
                 : side_by_side(inputs_of(tokens, key_width, 6), inputs_of(tokens, key_width, 7));
    const DType dtype = bench.activation();
    const GroupedAttentionArgs args{
        .shape = shape,
        .queries = bench.input(queries_of(tokens, query_width, 5), dtype, Workbench::Access::kWritable),
        .keys = bench.input(both.slice_cols(0, key_width), dtype),
        .values = bench.input(both.slice_cols(key_width, key_width), dtype),
        .rotary = rotary(bench, shape.head_size / 2),
        .softmax_scale = softmax_scale(shape.head_size),
        .layout = layout,
        .cache = cache_,
        .out = bench.output(static_cast<int>(tokens.size()), query_width, dtype),
        .scratch = bench.scratch(backend_.attention_scratch_bytes(shape, limits_)),
        .window = window,
        .sinks = sinks};
    bench.stream().grouped_attention(args);
    return args.out;
  }

  Matrix enqueue(Workbench& bench, const SparseShape& shape, const std::vector<Token>& tokens,
                 const RowLayout& layout) {
    return enqueue(bench, shape, tokens, layout, shape.kept);
  }

  Matrix enqueue(Workbench& bench, const WindowedShape& shape, const std::vector<Token>& tokens,
                 const RowLayout& layout) {
    return enqueue(bench, shape, tokens, layout, shape.window, random_sinks(bench, shape.heads));
  }

  Matrix enqueue(Workbench& bench, const PooledShape& shape, const std::vector<Token>& tokens,
                 const RowLayout& layout) {
    constexpr int kSize = CompressedShape::kHeadSize;
    const DType dtype = bench.activation();
    const Rotary turns = {rotary(bench, HeadsArgs::kRotary / 2).frequencies};
    const Matrix entries =
        bench.input(entries_ ? entries_of(tokens, kSize) : inputs_of(tokens, kSize, 9), dtype);
    for (const PagedCache& cache : {cache_, pooled_}) {
      if (cache.data != nullptr)
        bench.stream().prepare_heads(
            {.rows = entries, .size = kSize, .rotary = turns, .layout = layout, .cache = cache});
    }
    const CompressedAttentionArgs args{
        .shape = {shape.heads},
        .queries = bench.input(inputs_of(tokens, shape.heads * kSize, 10, 3.0F), dtype,
                               Workbench::Access::kWritable),
        .norm_eps = 0.5F,
        .rotary = turns,
        .softmax_scale = softmax_scale(kSize),
        .sinks = random_sinks(bench, shape.heads),
        .recent = {layout, cache_, {.window = shape.window}},
        .pooled = {layout, pooled_, choose_keys(bench, tokens, shape.kept, shape.ratio)},
        .out = bench.output(entries.rows, shape.heads * kSize, dtype),
        .scratch = bench.scratch(backend_.attention_scratch_bytes(shape, limits_))};
    bench.stream().compressed_attention(args);
    return args.out;
  }

  Backend& backend_;
  AttentionShape shape_;
  StepLimits limits_;
  std::optional<Entries> entries_;
  Workbench memory_;
  PagedCache cache_;
  PagedCache pooled_;
  std::unique_ptr<PackedLatent> weights_;
};

}  // namespace

std::string describe(const AttentionShape& shape) {
  if (const auto* latent = std::get_if<LatentShape>(&shape)) {
    return fmt::format("{} heads, {}", latent->heads, name_of(latent->dtype));
  }
  if (const auto* sparse = std::get_if<SparseShape>(&shape))
    return fmt::format("{} heads, {} keys", sparse->heads, sparse->kept);
  if (const auto* windowed = std::get_if<WindowedShape>(&shape))
    return fmt::format("{} heads, window {}", windowed->heads, windowed->window);
  if (const auto* pooled = std::get_if<PooledShape>(&shape))
    return fmt::format("{} heads, ratio {}, {} keys", pooled->heads, pooled->ratio, pooled->kept);
  const auto& grouped = std::get<GroupedShape>(shape);
  return fmt::format("{} heads on {} of size {}", grouped.heads, grouped.kv_heads, grouped.head_size);
}

Entries varied_entries(float size) {
  const auto make = [size](int request, int position, int width) {
    Random random(mix64(request) + position);
    HostMatrix entry = random_matrix(1, width, random.bits());
    for (int first = 0; first < width; first += kCacheGroup) {
      const std::span run(entry.row(0) + first, kCacheGroup);
      // Always the same channels are small, so that their subnormal codes show in an output.
      for (int c = 7; c < kCacheGroup; c += 8) run[c] = std::ldexp(run[c], -11 - c / 8);
      // Some runs are zero, and some just do or just do not fit a scale.
      const int kind = random.below(16);
      if (kind < 4) run[random.below(kCacheGroup)] = (kind % 2 == 0 ? kFp8Max : -kFp8Max - 2) / 128;
      const float factor = kind == 4 ? 0.0F : std::ldexp(size, random.below(4) - 2);
      for (float& value : run) value *= factor;
    }
    return entry;
  };
  return {make, size};
}

AttentionScript::AttentionScript(int tokens_per_page, const std::vector<int>& lengths)
    : page_size(tokens_per_page), page_count(2) {
  for (const int length : lengths) page_count += ceil_div(length, page_size);
  std::vector<int> unused = Random(page_size).permutation(page_count);
  for (const int length : lengths) {
    std::vector<PageId>& table = page_tables.emplace_back(ceil_div(length, page_size));
    for (PageId& page : table) {
      page = PageId{unused.back()};
      unused.pop_back();
    }
  }
}

HostMatrix AttentionScript::play(Backend& backend, const AttentionShape& shape) const {
  std::vector<PageId> pages;
  std::vector<int32_t> table_starts;
  for (const std::vector<PageId>& table : page_tables) {
    table_starts.push_back(static_cast<int32_t>(pages.size()));
    pages.insert(pages.end(), table.begin(), table.end());
  }
  std::vector<StepRows> laid_out;
  StepLimits limits = spare;
  for (const std::vector<Piece>& step : steps) {
    const StepRows& rows = laid_out.emplace_back(lay_out(step, table_starts));
    limits.rows = std::max(limits.rows, static_cast<int>(rows.tokens.size()) + spare.rows);
    limits.generated_rows = std::max(limits.generated_rows, rows.generated_rows + spare.generated_rows);
    limits.segments = std::max(limits.segments, static_cast<int>(rows.segments.size()) + spare.segments);
  }

  Layer layer(backend, shape, *this, limits);
  std::map<Token, HostMatrix> outputs;
  for (const StepRows& rows : laid_out) {
    std::vector<int32_t> positions;
    std::vector<int32_t> first_pages;
    for (const Token& token : rows.tokens) {
      positions.push_back(token.second);
      first_pages.push_back(token == kPadding ? 0 : table_starts[token.first]);
    }
    Workbench bench(backend);
    const HostMatrix out = layer.attend(bench, rows.tokens,
                                        {.generated_rows = rows.generated_rows,
                                         .positions = bench.array(positions),
                                         .first_pages = bench.array(first_pages),
                                         .pages = bench.array(pages),
                                         .segments = bench.array(rows.segments),
                                         .host_segments = rows.segments});
    for (int r = 0; r < out.rows; ++r) {
      if (rows.tokens[r] == kPadding) {
        EXPECT_TRUE(close(out.slice_rows(r, 1), HostMatrix(1, out.cols), {})) << "padding in row " << r;
      } else {
        outputs[rows.tokens[r]] = out.slice_rows(r, 1);
      }
    }
  }
  HostMatrix ordered;
  for (const auto& [token, output] : outputs) ordered.append_rows(output);
  return ordered;
}

HostMatrix AttentionScript::check_fp8(Backend& backend, const AttentionShape& shape,
                                      const Entries& given) const {
  AttentionScript script = *this;
  script.fp8 = true;
  script.entries = given;
  HostMatrix out = script.play(backend, shape);
  script.fp8 = false;
  script.entries->make = [&](int request, int position, int width) {
    return through_fp8(given.make(request, position, width));
  };
  EXPECT_TRUE(same_bits(out, script.play(backend, shape)))
      << describe(shape) << ", FP8 cache, page size " << page_size << ", values of size " << given.size;
  return out;
}

}  // namespace baleen::test
