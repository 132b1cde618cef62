// Latent attention: the absorbed form for generated rows, then the expanded form for prompt rows. The two run
// one after the other, so they use the same scratch. Where keys are chosen, prompt rows are absorbed too.

#include "backend/cuda/attention/attention.h"
#include "backend/cuda/attention/latent_kernels.h"
#include "backend/cuda/attention/prefill.h"
#include "backend/cuda/products/linear.h"

namespace baleen::cuda {
namespace attention {
namespace {

constexpr int kEntryWidth = LatentShape::cache_width();

struct DeviceLatent : PackedLatent {
  std::unique_ptr<DeviceMatrix> up_projection;
};

// `span` has rows of one role, or none.
void attend_absorbed(Queue& queue, const LatentAttentionArgs& args, const DeviceLatent& weights, Range span) {
  const size_t query_bytes = absorbed_bytes(weights.shape, span.count);
  require_scratch(args.scratch, query_bytes);
  const Rows absorbed = {reinterpret_cast<Bf16*>(args.scratch.data()), weights.shape.heads * kEntryWidth};
  prepare_latent(queue, args, weights.up_projection->weights, span, absorbed);
  for (const Range launch : cut_into_launches(args.layout, span.first + span.count, span.first)) {
    const DecodeRows rows = DecodeRows::of(args.layout, {args.keys}, launch);
    const Partials partials = rows.partials_in(args.scratch.subspan(query_bytes), partials_of(weights.shape));
    decode_latent(queue, {.rows = rows,
                          .queries = absorbed.from(rows.first - span.first),
                          .cache = Cache::of(args.cache, args.layout, kEntryWidth),
                          .scale = base2_scale(args.softmax_scale),
                          .partials = partials});
    project_latent(queue, rows, partials, weights.up_projection->weights, Rows::of(args.out));
  }
}

void attend_prompts(Queue& queue, const LatentAttentionArgs& args, const DeviceLatent& weights) {
  const LatentShape& shape = weights.shape;
  const Window window = Window::in(args.scratch, window_of(shape), args.layout, args.out.rows);
  const PrefillArgs prefill = {.queries = Rows::of(args.queries),
                               .out = Rows::of(args.out),
                               .heads = shape.heads,
                               .scale = base2_scale(args.softmax_scale)};
  for (const Pass& pass : plan_passes(args.layout.host_segments, window.slots)) {
    gather(queue, Cache::of(args.cache, args.layout, kEntryWidth), 1, pass, window);
    linear(queue, {.input = {.values = window.entries.matrix(pass.slots, LatentShape::kLatent)},
                   .weight = weights.up_projection.get(),
                   .out = window.expanded.matrix(pass.slots, shape.up_projection().rows)});
    prefill_latent(queue, prefill, window, pass);
  }
}

}  // namespace
}  // namespace attention

std::unique_ptr<PackedLatent> pack_latent(Packer& packer, const LatentShape& shape,
                                          const WeightSource& up_projection) {
  attention::require_supported(shape);
  const WeightShape expected = shape.up_projection();
  const WeightShape& given = up_projection.shape;
  require(given == expected, "kv_b_proj for {} heads must be {} [{}, {}], not {} [{}, {}]", shape.heads,
          name_of(expected.dtype), expected.rows, expected.cols, name_of(given.dtype), given.rows,
          given.cols);
  auto packed = std::make_unique<attention::DeviceLatent>();
  packed->shape = shape;
  packed->up_projection = packer.pack_matrix(up_projection);
  return packed;
}

void latent_attention(Queue& queue, const LatentAttentionArgs& args) {
  using namespace attention;
  const auto& weights = static_cast<const DeviceLatent&>(*args.weights);
  const int generated = args.layout.generated_rows;
  if (generated > 0 || args.keys.all()) attend_absorbed(queue, args, weights, {0, generated});
  if (args.keys.all()) {
    if (!args.layout.host_segments.empty()) attend_prompts(queue, args, weights);
    return;
  }
  for (const Range launch : cut_into_launches(args.layout, args.out.rows, generated))
    attend_absorbed(queue, args, weights, launch);
}

}  // namespace baleen::cuda
