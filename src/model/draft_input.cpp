#include "model/projection.h"

namespace baleen {
namespace {

class NormedInputs : public DraftInput {
 protected:
  using Embed = std::function<void(const Matrix&)>;

  NormedInputs(const BuildContext& context, const std::string& prefix)
      : config_(context.config),
        precision_(context.precision),
        embedding_norm_(context.loader.vector(prefix + "enorm.weight")),
        state_norm_(context.loader.vector(prefix + "hnorm.weight")) {}

  // One member has each token's row and the others zeros, so the norm can come first, and the sum be narrow.
  void norm_embedding(const BlockCall& call, const Embed& embed, const Matrix& out) const {
    const Matrix entry = entry_of(call);
    embed(entry);
    call.stream.norm(
        {.input = entry, .weight = embedding_norm_.data(), .eps = config_.norm_eps, .out = {out}});
    if (call.batch.lane != nullptr) call.batch.lane->sum(out, call.layer);
  }

  void norm_state(const BlockCall& call, const Matrix& state, const Operand& out) const {
    call.stream.norm({.input = state, .weight = state_norm_.data(), .eps = config_.norm_eps, .out = out});
  }

  static Matrix entry_of(const BlockCall& call) {
    return call.batch.activations->entry.slice_rows(0, call.batch.rows);
  }

  ModelConfig config_;
  Precision precision_;

 private:
  DeviceVector embedding_norm_;
  DeviceVector state_norm_;
};

// V3's: one product of the embedding and then the final hidden state, side by side.
class JoinedInputs final : public NormedInputs {
 public:
  JoinedInputs(const BuildContext& context, const std::string& prefix)
      : NormedInputs(context, prefix), join_(context.loader, prefix + "eh_proj.weight") {}

  void run(const BlockCall& call, const Embed& embed) const override {
    Arena arena(call.temporaries);
    const Matrix joined = DraftTemporaries(arena, config_, precision_, call.batch.rows).states.values;
    norm_embedding(call, embed, joined.slice_cols(0, config_.hidden));
    norm_state(call, call.input.values, {joined.slice_cols(config_.hidden, config_.hidden)});
    join_.apply(call, {joined}, entry_of(call));
  }

 private:
  Projection join_;
};

// V4's: each stream is projected, and the first junction adds the projected embedding to all.
class AddedInputs final : public NormedInputs {
 public:
  AddedInputs(const BuildContext& context, const std::string& prefix)
      : NormedInputs(context, prefix),
        embedding_(context.loader, prefix + "e_proj.weight"),
        state_(context.loader, prefix + "h_proj.weight") {}

  void run(const BlockCall& call, const Embed& embed) const override {
    norm_embedding(call, embed, call.input.values);
    if (call.input.quantized()) call.stream.quantize(call.input);
    embedding_.apply(call, call.input, entry_of(call));

    Arena arena(call.temporaries);
    const Operand normed = DraftTemporaries(arena, config_, precision_, call.batch.rows).states;
    const Matrix streams{call.batch.activations->residual.data, DType::kF32, normed.values.rows,
                         config_.hidden, config_.hidden};
    norm_state(call, streams, normed);
    state_.apply(call, normed, streams);
  }

 private:
  Projection embedding_;
  Projection state_;
};

}  // namespace

std::unique_ptr<DraftInput> make_draft_input(const BuildContext& context, const std::string& prefix) {
  if (context.config.streams.count > 1) return std::make_unique<AddedInputs>(context, prefix);
  return std::make_unique<JoinedInputs>(context, prefix);
}

}  // namespace baleen
