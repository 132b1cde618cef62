// Cases of attention. Each has one request, whose prompt comes in two steps, and which then generates a token
// beside a row of padding.

#include <fmt/format.h>

#include <cmath>
#include <numeric>

#include "audit/cases.h"

namespace baleen::audit {
namespace {

constexpr int kPageSize = 16;

struct Talk {
  int prompt;
  int cut;  // where its second step begins
  bool fp8;

  int rows() const { return prompt + 2; }
  int pages() const { return ceil_div(rows(), kPageSize); }
  StepLimits limits(bool chosen_keys = false) const { return {rows(), 2, 1, chosen_keys}; }
  Distance limit() const { return fp8 ? kRequantized : kManyRoundings; }

  PagedCache cache(Desk& desk, int width, int tokens_per_entry = 1) const {
    const size_t page_bytes =
        cache_token_bytes(fp8 ? DType::kFp8 : DType::kBf16, width) * (kPageSize / tokens_per_entry);
    return {desk.bytes(page_bytes * pages()).data(), kPageSize, pages(), fp8, tokens_per_entry};
  }

  // Calls step(layout, of) for each, where of(matrix) is the step's part of a matrix with all the rows.
  template <class Step>
  void play(Desk& desk, Step step) const {
    std::vector<PageId> backwards;
    for (int page = pages() - 1; page >= 0; --page) backwards.push_back(PageId{page});
    std::vector<int32_t> positions(rows(), -1);
    std::iota(positions.begin(), positions.end() - 1, 0);
    const RowLayout all = {0, desk.array(positions), desk.array(std::vector<int32_t>(rows())),
                           desk.array(backwards)};
    for (const Range part : {Range{0, cut}, {cut, prompt - cut}, {prompt, 2}}) {
      RowLayout layout = all.singly(part);
      const std::vector<PromptSegment> segments = {{0, part.count, part.first, 0}};
      if (part.first < prompt)
        layout = {0, layout.positions, layout.first_pages, layout.pages, desk.array(segments), segments};
      step(layout, [&](const Matrix& matrix) { return matrix.slice_rows(part.first, part.count); });
    }
  }
};

Rotary make_rotary(Desk& desk, int pairs) {
  std::vector<float> frequencies(pairs);
  for (int i = 0; i < pairs; ++i)
    frequencies[i] = std::pow(1e-4F, static_cast<float>(i) / static_cast<float>(pairs));
  return {desk.array(frequencies)};
}

// Scores then have a deviation of two, so a few keys carry most of a row.
float softmax_scale(int width) { return 2 / std::sqrt(static_cast<float>(width)); }

void latent(Desk& desk, const Talk& talk, const LatentShape& shape, int window, Distance limit) {
  constexpr int kQuery = LatentShape::kUnrotated + LatentShape::kRotary;
  const auto weights = desk.backend().pack_latent(shape, desk.weight(shape.up_projection()));
  const LatentAttentionArgs whole = {
      .queries = desk.random(talk.rows(), shape.heads * kQuery),
      .latents = desk.random(talk.rows(), shape.cache_width()),
      .norm_weight = desk.array(desk.numbers(LatentShape::kLatent, 0.5F, 1.5F)),
      .norm_eps = 1e-6F,
      .weights = weights.get(),
      .rotary = make_rotary(desk, LatentShape::kRotary / 2),
      .softmax_scale = softmax_scale(kQuery),
      .cache = talk.cache(desk, shape.cache_width()),
      .out = desk.blank(talk.rows(), shape.heads * LatentShape::kValue),
      .scratch = desk.bytes(desk.backend().attention_scratch_bytes(shape, talk.limits(window > 0))),
      .keys = {window}};
  talk.play(desk, [&](const RowLayout& layout, auto of) {
    LatentAttentionArgs args = whole;
    args.layout = layout;
    for (Matrix* matrix : {&args.queries, &args.latents, &args.out}) *matrix = of(*matrix);
    desk.stream().latent_attention(args);
  });
  desk.keep(whole.out.slice_rows(0, talk.prompt), limit);
  desk.keep(whole.out.slice_rows(talk.prompt, 2), limit);
}

void grouped(Desk& desk, const Talk& talk, const GroupedShape& shape, int window) {
  const GroupedAttentionArgs whole = {
      .shape = shape,
      .queries = desk.random(talk.rows(), shape.heads * shape.head_size),
      .keys = desk.random(talk.rows(), shape.cache_width() / 2),
      .values = desk.random(talk.rows(), shape.cache_width() / 2),
      .rotary = make_rotary(desk, shape.head_size / 2),
      .softmax_scale = softmax_scale(shape.head_size),
      .cache = talk.cache(desk, shape.cache_width()),
      .out = desk.blank(talk.rows(), shape.heads * shape.head_size),
      .scratch = desk.bytes(desk.backend().attention_scratch_bytes(shape, talk.limits(window > 0))),
      .window = window,
      .sinks = desk.array(desk.numbers(shape.heads, 0, 4))};
  talk.play(desk, [&](const RowLayout& layout, auto of) {
    GroupedAttentionArgs args = whole;
    args.layout = layout;
    for (Matrix* matrix : {&args.queries, &args.keys, &args.values, &args.out}) *matrix = of(*matrix);
    desk.stream().grouped_attention(args);
  });
  desk.keep(whole.out.slice_rows(0, talk.prompt), talk.limit());
  desk.keep(whole.out.slice_rows(talk.prompt, 2), talk.limit());
}

void prepare_heads(Desk& desk, const Talk& talk) {
  using enum HeadsArgs::Rounding;
  for (const auto rounding : {kNone, kUnrotatedFp8, kHadamardFp8, kHadamardMxfp4}) {
    const bool wide = rounding == kUnrotatedFp8;
    const int size = wide ? CompressedShape::kHeadSize : IndexerShape::kHeadSize;
    const Matrix rows = desk.random(talk.rows(), 2 * size);
    HeadsArgs args = {
        .size = size,
        .norm = wide ? HeadsArgs::Norm::kRms : HeadsArgs::Norm::kLayer,
        .weight = desk.array(desk.numbers(size, 0.5F, 1.5F)),
        .eps = 1e-6F,
        .rotary = make_rotary(desk, HeadsArgs::kRotary / 2),
        .rotation = wide ? HeadsArgs::Rotation::kLastAdjacent : HeadsArgs::Rotation::kFirstHalves,
        .rounding = rounding};
    talk.play(desk, [&](const RowLayout& layout, auto of) {
      args.rows = of(rows);
      args.layout = layout;
      desk.stream().prepare_heads(args);
    });
    desk.keep(rows.slice_rows(0, talk.prompt + 1), rounding == kNone ? kOneRounding : kRequantized);
  }
}

void pool(Desk& desk, const Talk& talk) {
  constexpr int kWidth = 128;
  constexpr int kRatio = 4;
  const Matrix projected = desk.random(talk.rows(), 4 * kWidth, DType::kF32);
  const Matrix out = desk.blank(talk.rows(), kWidth, DType::kF32);
  const float* bias = desk.array(desk.numbers(size_t{kRatio} * 2 * kWidth, -1, 1));
  const PagedCache state = {desk.bytes(sizeof(float) * projected.cols * kPageSize * talk.pages()).data(),
                            kPageSize, talk.pages()};
  talk.play(desk, [&](const RowLayout& layout, auto of) {
    desk.stream().pool({of(projected), bias, kRatio, layout, state, of(out)});
  });
  desk.keep(out, kF32);
}

// Small whole numbers and no rotation make every score exact, ties included.
void select_keys(Desk& desk, const Talk& talk) {
  constexpr int kSize = IndexerShape::kHeadSize;
  const IndexerShape shape = {.heads = 24, .kept = talk.prompt / 3, .most_keys = talk.rows()};
  const auto integers = [&](int cols, DType dtype) {
    std::vector<float> values(static_cast<size_t>(talk.rows()) * cols);
    for (float& value : values) value = static_cast<float>(desk.below(7) - 3);
    return desk.matrix(values, talk.rows(), dtype);
  };
  const Matrix keys = integers(kSize, DType::kBf16);
  const Matrix queries = integers(shape.heads * kSize, DType::kBf16);
  const Matrix weights = integers(shape.heads, DType::kF32);
  const Matrix chosen = desk.matrix(std::vector<float>(static_cast<size_t>(talk.rows()) * shape.kept),
                                    talk.rows(), DType::kF32);
  const Rotary still = {desk.array(std::vector<float>(HeadsArgs::kRotary / 2))};
  const PagedCache cache = talk.cache(desk, kSize);
  const Scratch scratch = desk.bytes(desk.backend().attention_scratch_bytes(shape, talk.limits()));
  talk.play(desk, [&](const RowLayout& layout, auto of) {
    desk.stream().prepare_heads(
        {.rows = of(keys), .size = kSize, .rotary = still, .layout = layout, .cache = cache});
    desk.stream().select_keys(
        {shape, of(queries), of(weights), layout, cache, static_cast<int32_t*>(of(chosen).data), scratch});
  });
  desk.keep_integers(chosen.row<int32_t>(0), static_cast<size_t>(chosen.rows) * chosen.cols);
}

void compressed(Desk& desk, const Talk& talk, const CompressedShape& shape) {
  constexpr int kSize = CompressedShape::kHeadSize;
  const Matrix entries = desk.random(talk.rows(), kSize);
  const CompressedAttentionArgs whole = {
      .shape = shape,
      .queries = desk.random(talk.rows(), shape.heads * kSize),
      .norm_eps = 1e-6F,
      .rotary = make_rotary(desk, HeadsArgs::kRotary / 2),
      .softmax_scale = softmax_scale(kSize),
      .sinks = desk.array(desk.numbers(shape.heads, 0, 4)),
      .recent = {.cache = talk.cache(desk, kSize), .keys = {.window = 24}},
      .pooled = {.cache = talk.cache(desk, kSize, 4)},
      .out = desk.blank(talk.rows(), shape.heads * kSize),
      .scratch = desk.bytes(desk.backend().attention_scratch_bytes(shape, talk.limits(true)))};
  talk.play(desk, [&](const RowLayout& layout, auto of) {
    CompressedAttentionArgs args = whole;
    for (Matrix* matrix : {&args.queries, &args.out}) *matrix = of(*matrix);
    for (CompressedAttentionArgs::Source* source : {&args.recent, &args.pooled}) {
      source->layout = layout;
      desk.stream().prepare_heads({.rows = of(entries),
                                   .size = kSize,
                                   .rotary = args.rotary,
                                   .layout = layout,
                                   .cache = source->cache});
    }
    desk.stream().compressed_attention(args);
  });
  desk.keep(whole.out, talk.limit());
}

}  // namespace

void add_attention_cases(Cases& cases, bool large) {
  for (const bool fp8 : {false, true}) {
    const Talk talk = {large ? 2300 : 150, large ? 700 : 9, fp8};
    const Talk shorter = {large ? 400 : 70, 9, fp8};
    const auto add = [&](const char* operation, const Talk& of, const std::string& shape, auto... runs) {
      cases.push_back(
          {operation, fmt::format("{} tokens, {} cache{}", of.prompt, fp8 ? "FP8" : "BF16", shape), runs...});
    };
    const auto add_latent = [&](const Talk& of, LatentShape shape, int window) {
      add("latent_attention", of,
          fmt::format(", {} heads of {}{}", shape.heads, name_of(shape.dtype),
                      window > 0 ? ", a window" : ""),
          [=](Desk& desk) { latent(desk, of, shape, window, of.limit()); });
    };
    add_latent(talk, {3, fp8 ? DType::kFp8 : DType::kBf16}, 0);
    add_latent(shorter, {large ? 128 : 34, fp8 ? DType::kBf16 : DType::kFp8}, 0);
    if (large) {
      add_latent(shorter, {16, fp8 ? DType::kF16 : DType::kF32}, 100);
      add(
          "latent_attention", talk, ", the same bits wherever the prompt is cut",
          [=](Desk& desk) { latent(desk, talk, {4}, 0, kExact); },
          [=](Desk& desk) { latent(desk, {talk.prompt, 2111, fp8}, {4}, 0, kExact); });
    }
    for (const int size : GroupedShape::kHeadSizes) {
      add("grouped_attention", talk, fmt::format(", heads of {}", size),
          [=](Desk& desk) { grouped(desk, talk, {6, 2, size}, 0); });
    }
    add("grouped_attention", shorter, ", a window",
        [=](Desk& desk) { grouped(desk, shorter, {18, 1, 64}, 40); });
    if (!fp8) {
      add("prepare_heads", shorter, "", [=](Desk& desk) { prepare_heads(desk, shorter); });
      add("pool", shorter, "", [=](Desk& desk) { pool(desk, shorter); });
    }
    add("select_keys", talk, "", [=](Desk& desk) { select_keys(desk, talk); });
    add("compressed_attention", shorter, "",
        [=](Desk& desk) { compressed(desk, shorter, {large ? 64 : 5}); });
  }
}

}  // namespace baleen::audit
