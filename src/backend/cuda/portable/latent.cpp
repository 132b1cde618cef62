// Latent attention. Generated rows take the absorbed form, and so do prompt rows whose keys are chosen. Other
// prompt rows take the expanded form.

#include "backend/cuda/attention/prefill.h"
#include "backend/cuda/portable/absorption.h"
#include "backend/cuda/portable/portable.h"
#include "backend/cuda/products/packer.h"

namespace baleen::cuda::portable {
namespace {

using namespace attention;

struct Latent : PackedLatent {
  std::unique_ptr<DeviceMatrix> matrix;
};

class Call {
 public:
  Call(Queue& queue, const LatentAttentionArgs& args)
      : queue_(queue),
        args_(args),
        shape_(args.weights->shape),
        matrix_(*static_cast<const Latent&>(*args.weights).matrix),
        cache_(Cache::of(args.cache, args.layout, LatentShape::cache_width())),
        scale_(base2_scale(args.softmax_scale)) {}

  // `span` has rows of one role, or none.
  void absorbed(Range span) const {
    const size_t query_bytes = absorbed_bytes(shape_, span.count);
    require_scratch(args_.scratch, query_bytes);
    const Rows queries = {reinterpret_cast<Bf16*>(args_.scratch.data()), shape_.heads * cache_.width};
    store_and_absorb(queue_, args_, matrix_.weights, span, queries);
    for (const Range launch : cut_into_launches(args_.layout, span.end(), span.first)) {
      DecodeArgs decode = {.rows = DecodeRows::of(args_.layout, {args_.keys}, launch),
                           .queries = queries.from(launch.first - span.first),
                           .cache = cache_,
                           .scale = scale_};
      decode.partials = decode.rows.partials_in(args_.scratch.subspan(query_bytes), partials_of(shape_));
      portable::decode_latent(queue_, decode);
      merge_and_project(queue_, decode.rows, decode.partials, matrix_.weights, Rows::of(args_.out));
    }
  }

  void expanded() const {
    const Window window = Window::in(args_.scratch, window_of(shape_), args_.layout, args_.out.rows);
    for (const Pass& pass : plan_passes(args_.layout.host_segments, window.slots)) {
      gather(queue_, cache_, 1, pass, window);
      linear(queue_, {{window.entries.matrix(pass.slots, matrix_.shape.cols)},
                      &matrix_,
                      window.expanded.matrix(pass.slots, matrix_.shape.rows)});
      portable::prefill_latent(queue_, {Rows::of(args_.queries), Rows::of(args_.out), shape_.heads, scale_},
                               window, pass);
    }
  }

 private:
  Queue& queue_;
  const LatentAttentionArgs& args_;
  const LatentShape& shape_;
  const DeviceMatrix& matrix_;
  Cache cache_;
  float scale_;
};

}  // namespace

std::unique_ptr<PackedLatent> pack_latent(Packer& packer, const LatentShape& shape,
                                          const WeightSource& source) {
  require_supported(shape);
  const WeightShape wanted = shape.up_projection();
  require(source.shape == wanted, "kv_b_proj for {} heads must be {} [{}, {}], not {} [{}, {}]", shape.heads,
          name_of(wanted.dtype), wanted.rows, wanted.cols, name_of(source.shape.dtype), source.shape.rows,
          source.shape.cols);
  auto latent = std::make_unique<Latent>();
  latent->shape = shape;
  latent->matrix = packer.pack_matrix(source);
  return latent;
}

void latent_attention(Queue& queue, const LatentAttentionArgs& args) {
  const Call call(queue, args);
  const int generated = args.layout.generated_rows;
  if (generated > 0 || args.keys.all()) call.absorbed({0, generated});
  if (!args.keys.all()) {
    for (const Range rows : cut_into_launches(args.layout, args.out.rows, generated)) call.absorbed(rows);
  } else if (!args.layout.host_segments.empty()) {
    call.expanded();
  }
}

}  // namespace baleen::cuda::portable
