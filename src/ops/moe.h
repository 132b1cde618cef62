#pragma once

// Feed-forward operations: one gated MLP, and routing to many.

#include <cstdint>
#include <vector>

#include "core/gating.h"
#include "core/routing_rule.h"
#include "ops/dense.h"

namespace baleen {

// down(gating(gate(x), up(x))). The gating's result is rounded to the activation dtype once. Where the input
// is quantized and the weights are FP8, or where they are int8, it is then quantized like any Operand.
struct MlpSource {
  WeightSource gate;  // [width, hidden]
  WeightSource up;    // [width, hidden]
  WeightSource down;  // [hidden, width]
  // All three or none, and only with MXFP4 weights. Each is added to its product's F32 sums.
  std::vector<float> gate_bias, up_bias, down_bias;
};

struct MlpShape {
  DType dtype = DType::kBf16;
  int count = 1;  // how many MLPs of this shape
  int hidden = 0;
  int width = 0;
  bool biased = false;

  static MlpShape of(std::span<const MlpSource> sources) {
    const WeightShape& gate = sources.front().gate.shape;
    return {gate.dtype, static_cast<int>(sources.size()), gate.cols, gate.rows,
            !sources.front().down_bias.empty()};
  }
  size_t bytes_each() const {
    return 2 * WeightShape{dtype, width, hidden}.bytes() + WeightShape{dtype, hidden, width}.bytes();
  }
};

struct PackedMlps : Packed {
  MlpShape shape;

  // The device memory that holds one MLP with its scales and biases, in whole words. Between two packings of
  // one dtype and size, copying these parts copies the MLP. Together they are no more than packed_bytes of
  // one.
  virtual std::vector<std::span<std::byte>> parts_of(int index) const = 0;
};

// Every row through the only MLP of `weights`.
struct MlpArgs {
  Operand input;
  const PackedMlps* weights = nullptr;
  Matrix out;  // activation [rows, hidden]
  Scratch scratch;
  Gating gating;
};

inline constexpr int kMaxExperts = 1024;
inline constexpr int kMaxPicks = 16;
inline constexpr int kMaxExpertGroups = 32;

// Applies `rule`. A row's picks come out in ascending order of id. A padding row picks kNone with weight
// zero. A row with a logit that is not finite still picks distinct, real experts, and gets NaN weights so
// that the fault shows.
struct RouteArgs {
  RoutingRule rule;
  Matrix logits;                       // F32 [rows, rule.experts]
  const float* bias = nullptr;         // [rule.experts], or null
  const int32_t* positions = nullptr;  // [rows]; negative for a padding row
  ExpertId* picks = nullptr;           // out [rows, rule.picks]
  float* weights = nullptr;            // out [rows, rule.picks]

  // With a table, which goes with no bias and no groups, a row picks its token's experts whatever their
  // scores.
  const ExpertId* table = nullptr;  // [vocabulary, rule.picks], distinct within a row
  const TokenId* tokens = nullptr;  // [rows], as EmbedArgs takes them
  const TokenId* latest_tokens = nullptr;

  constexpr const ExpertId* listed_picks(int row) const {
    return table == nullptr ? nullptr
                            : table + int64_t{resolved_token(tokens[row], latest_tokens)} * rule.picks;
  }
};

// Where a rank sends its picks of each expert.
struct SlotTable {
  const SlotId* slots = nullptr;
  // Expert e has slots[starts[e]] and on, up to the next expert's. Null where it has just slots[e].
  const int32_t* starts = nullptr;

  // Among replicas, each row of each step draws anew.
  constexpr int slot(int expert, uint64_t step, int rank, int row) const {
    if (starts == nullptr) return static_cast<int>(slots[expert]);
    const int first = starts[expert];
    const uint64_t replicas = starts[expert + 1] - first;
    const uint64_t key = ((step << 8 | rank) << 18 | row) << 10 | expert;
    return static_cast<int>(slots[first + ((mix64(key) >> 32) * replicas >> 32)]);
  }
};

// Picks that came from other ranks, whose number only the device knows. Pick i takes input row sources[i].
// Picks from `*count` on, and their sources, may hold anything, and cost next to nothing.
struct PickList {
  const int32_t* sources = nullptr;  // [out.rows]; anything where the pick is kNone
  const int32_t* count = nullptr;    // at most out.rows
  int expected = 0;                  // a guess at `*count`, to choose a tiling by

  bool present() const { return sources != nullptr; }
};

// out[r * picks_per_row + p] = the MLP numbered picks[r][p], of row r, without its routing weight. The picks
// of a row are distinct. Rows of `out` whose pick is kNone are left as they are.
struct ExpertsArgs {
  Operand input;
  const PackedMlps* weights = nullptr;
  const ExpertId* picks = nullptr;  // [rows, picks_per_row]
  int picks_per_row = 0;
  Matrix out;  // activation [rows * picks_per_row, hidden]
  Scratch scratch;
  // With a list, `picks_per_row` is 1, and an input that has codes need not have values.
  PickList list;
  Gating gating;
};

// Sums a row's expert outputs in a tree that depends on logical ids alone, so that where the experts ran
// leaves no trace in the bits. Within a group of `sum_group_size` consecutive ids, in ascending order and
// from zero,
//   partial = fma(weight, output, partial)
// and the partial is rounded to the activation dtype. The partials are added in F32 in ascending order, then
// `shared`, and the total is rounded. Picks of kNone are skipped, whatever their rows hold.
struct CombineArgs {
  Matrix expert_outputs;  // as ExpertsArgs::out
  const ExpertId* picks = nullptr;
  const float* weights = nullptr;
  int picks_per_row = 0;
  int sum_group_size = 0;
  Matrix shared;  // activation [rows, hidden], or absent
  Matrix out;     // activation [rows, hidden]
};

}  // namespace baleen
