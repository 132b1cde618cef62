// A generated row has few queries and may have many keys, so its keys are split among tasks, at points that
// depend on its position alone. Whichever task finishes last merges their results, in the order of the keys.
// Prompt rows go this way too where each has keys of its own.

#include <algorithm>
#include <atomic>
#include <cmath>
#include <vector>

#include "backend/cpu/attention.h"

namespace baleen::cpu {
namespace {

constexpr int kMostSplits = 16;
constexpr int kMostHeads = 32;
constexpr int kFewestHeads = 2;

// Heads of one row that share a key head. Each of its splits has a slot of the scratch.
struct Bundle {
  int row = 0;
  int first_head = 0;
  int heads = 0;
  int keys_per_split = 0;
  int first_slot = 0;
  int splits = 0;
  int unfinished = 0;
};

int keys_per_split(const EntryShape& shape, int keys) {
  const int fewest_blocks =
      kMaxHeadSizes.value / shape.sizes.value;  // small heads need more to be worth a task
  return kKeyBlock * std::max(fewest_blocks, ceil_div(keys, kMostSplits * kKeyBlock));
}

// Fewer heads in a bundle make more tasks, which all copy the same keys. That pays while threads would be
// idle, and changes no result.
int heads_per_bundle(const Cache& cache, int most, int threads) {
  int splits = 0;
  for (int row = 0; row < cache.layout.generated_rows; ++row) {
    const int keys = cache.key_count(row);
    splits += cache.shape.key_heads * ceil_div(keys, keys_per_split(cache.shape, keys));
  }
  int heads = most;
  while (heads > kFewestHeads && splits * ceil_div(cache.shape.group, heads) <= threads && threads > 1)
    heads = ceil_div(heads, 2);
  return heads;
}

class Wave {
 public:
  Wave(const Context& context, const Attending& step, const GeneratedScratch& scratch)
      : context_(context), step_(step), scratch_(scratch) {}

  void add(int row, int first_head, int heads) {
    const int keys = keys_per_split(step_.cache.shape, step_.cache.key_count(row));
    const int splits = ceil_div(step_.cache.key_count(row), keys);
    if (slots() + splits > scratch_.slots) finish();
    bundles_.push_back({row, first_head, heads, keys, slots(), splits, splits});
    owners_.insert(owners_.end(), splits, bundles_.size() - 1);
  }

  // Runs what has been added, which frees the slots.
  void finish() {
    context_.pool.run(slots(), [this](int slot, int thread) {
      Bundle& bundle = bundles_[owners_[slot]];
      attend_split(bundle, slot, thread);
      if (--std::atomic_ref(bundle.unfinished) == 0) merge(bundle);
    });
    bundles_.clear();
    owners_.clear();
  }

 private:
  int slots() const { return static_cast<int>(owners_.size()); }
  Partial partial_in(int slot) const { return scratch_.partials.from(slot * scratch_.heads_per_slot); }

  void attend_split(const Bundle& bundle, int slot, int thread) const {
    const EntryShape& shape = step_.cache.shape;
    const int last_key = step_.cache.key_count(bundle.row) - 1;
    const Queries queries{
        .rows = step_.queries.slice_rows(bundle.row, 1)
                    .slice_cols(bundle.first_head * shape.sizes.key, bundle.heads * shape.sizes.key),
        .sizes = shape.sizes,
        .heads = bundle.heads,
        .count = bundle.heads,
        .first_position = last_key,
        .softmax_scale = step_.softmax_scale};
    const Kernels& kernels = context_.kernels;
    const auto attend = shape.value_offset == 0 ? kernels.attend_latents
                        : shape.group <= 8      ? kernels.attend_directly
                                                : kernels.attend;
    const Partial partial = partial_in(slot);
    partial.reset(queries.count);
    const int first = (slot - bundle.first_slot) * bundle.keys_per_split;
    const int last = std::min(last_key, first + bundle.keys_per_split - 1);
    step_.cache.for_each_block(bundle.row, bundle.first_head / shape.group, first, last,
                               scratch_.widened[thread], [&](const KeyBlock& block, Upcoming next) {
                                 attend(queries, block, next, partial, scratch_.workspaces[thread]);
                               });
  }

  void merge(const Bundle& bundle) const {
    for (int head = 0; head < bundle.heads; ++head) {
      const Partial whole = partial_in(bundle.first_slot).from(head);
      for (int split = 1; split < bundle.splits; ++split) {
        context_.kernels.merge(partial_in(bundle.first_slot + split).from(head), whole);
      }
      step_.finish(context_.kernels, whole, bundle.row, bundle.first_head + head);
    }
  }

  const Context& context_;
  const Attending& step_;
  const GeneratedScratch& scratch_;
  std::vector<Bundle> bundles_;
  std::vector<size_t> owners_;  // the bundle of each slot
};

}  // namespace

GeneratedScratch::GeneratedScratch(Arena& arena, int threads, const EntryShape& shape)
    : slots(kMostSplits * (threads + 2)),
      heads_per_slot(std::min(shape.group, kMostHeads)),
      workspaces(arena.take<AttentionWorkspace>(threads)),
      widened(arena.take<WidenedBlock>(threads)),
      partials(take_partial(arena, static_cast<size_t>(slots) * heads_per_slot, shape.sizes.value)) {}

void attend_generated(const Context& context, const Attending& step, const GeneratedScratch& scratch) {
  const EntryShape& shape = step.cache.shape;
  const int heads = heads_per_bundle(step.cache, scratch.heads_per_slot, context.pool.threads());
  Wave wave(context, step, scratch);
  for (int row = 0; row < step.cache.layout.generated_rows; ++row) {
    if (step.cache.layout.positions[row] < 0) {
      std::fill_n(step.out.row<uint16_t>(row), step.out.cols, 0);
      continue;
    }
    for (int key_head = 0; key_head < shape.key_heads; ++key_head) {
      for (int head = 0; head < shape.group; head += heads) {
        wave.add(row, key_head * shape.group + head, std::min(heads, shape.group - head));
      }
    }
  }
  wave.finish();
}

}  // namespace baleen::cpu
