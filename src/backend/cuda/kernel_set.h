#pragma once

// The kernels that come in two forms: tuned for Hopper, and portable. All others are portable, and serve
// both. The sets agree on the layout of weights, pages and scratch, but round differently.

#include <memory>

#include "backend/cuda/runtime/queue.h"
#include "ops/stream.h"

namespace baleen::cuda {

class Packer;
namespace attention {
struct Cache;
struct DecodeArgs;
struct DecodeRows;
struct Pass;
struct PrefillArgs;
struct Scores;
struct Window;
}  // namespace attention

struct KernelSet {
  template <class... Args>
  using Launch = void (*)(Queue&, const Args&...);

  Launch<LinearArgs> linear;
  Launch<MlpArgs> mlp;
  void (*experts)(Queue&, const ExpertsArgs&, bool after_mlp);
  std::unique_ptr<PackedLatent> (*pack_latent)(Packer&, const LatentShape&, const WeightSource&);
  Launch<LatentAttentionArgs> latent_attention;
  Launch<SampleArgs> sample;

  // Parts of the other kinds of attention.
  Launch<attention::DecodeArgs> decode_latent;
  Launch<attention::DecodeArgs> decode_grouped;
  Launch<attention::PrefillArgs, GroupedShape, attention::Cache, attention::Pass> prefill_from_cache;
  Launch<attention::PrefillArgs, GroupedShape, attention::Window, attention::Pass> prefill_from_window;
  Launch<SelectArgs, attention::DecodeRows, attention::Scores> score_keys;

  // Keeps every multiprocessor busy with the set's matrix instruction, and returns how many operations that
  // is. All but never writes `sink`.
  double (*exercise)(Queue&, bool fp8, uint32_t* sink);
};

const KernelSet& portable_kernels();
const KernelSet& hopper_kernels();  // not in a HIP build

}  // namespace baleen::cuda
