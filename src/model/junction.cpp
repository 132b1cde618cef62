#include "model/blocks.h"

namespace baleen {
namespace {

class PlainJunction final : public Junction {
 public:
  PlainJunction(const BuildContext& context, const std::string& norm)
      : weight_(context.loader.vector(norm)),
        eps_(context.config.norm_eps),
        scale_(context.config.residual_scale) {}

  void run(Stream& stream, const Activations& a, const Matrix& branch, const Operand& out) const override {
    stream.norm({.input = a.residual.slice_rows(0, out.values.rows),
                 .addend = branch,
                 .addend_scale = scale_,
                 .weight = weight_.data(),
                 .eps = eps_,
                 .out = out});
  }

 private:
  DeviceVector weight_;
  float eps_;
  float scale_;
};

class MixingJunction final : public Junction {
 public:
  MixingJunction(const BuildContext& context, const std::string& prefix, const std::string& norm,
                 bool around_block)
      : streams_(context.config.streams),
        norm_eps_(context.config.norm_eps),
        count_(around_block ? MixArgs::kMixtures : MixArgs::kStreams),
        weights_(context.loader.vector(prefix + "fn")),
        base_(context.loader.vector(prefix + "base")),
        scale_(context.loader.vector(prefix + "scale")),
        norm_(context.loader.vector(norm)) {}

  void run(Stream& stream, const Activations& a, const Matrix& branch, const Operand& out) const override {
    const Matrix mixed = a.entry.slice_rows(0, out.values.rows);
    stream.mix({.streams = a.residual.slice_rows(0, mixed.rows),
                .addend = branch.present() ? Matrix{} : mixed,
                .branch = branch,
                .mixtures = a.mixtures,
                .count = count_,
                .weights = weights_.data(),
                .base = base_.data(),
                .scale = scale_.data(),
                .rounds = streams_.sinkhorn_rounds,
                .eps = streams_.eps,
                .norm_eps = norm_eps_,
                .out = mixed,
                .scratch = a.scratch});
    stream.norm({.input = mixed, .weight = norm_.data(), .eps = norm_eps_, .out = out});
  }

 private:
  StreamsConfig streams_;
  float norm_eps_;
  int count_;
  DeviceVector weights_;
  DeviceVector base_;
  DeviceVector scale_;
  DeviceVector norm_;
};

}  // namespace

std::unique_ptr<Junction> make_mixing_junction(const BuildContext& context, const std::string& prefix,
                                               const std::string& norm, bool around_block) {
  return std::make_unique<MixingJunction>(context, prefix, norm, around_block);
}

std::unique_ptr<Junction> make_llama_junction(const BuildContext& context, Junction::Before place,
                                              const std::string& prefix) {
  constexpr const char* kNorms[] = {"input_layernorm", "post_attention_layernorm", "model.norm",
                                    "shared_head.norm"};
  return std::make_unique<PlainJunction>(context, prefix + kNorms[static_cast<int>(place)] + ".weight");
}

}  // namespace baleen
