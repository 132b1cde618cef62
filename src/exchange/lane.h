#pragma once

#include <cstddef>

#include "core/layout.h"
#include "ops/backend.h"
#include "plan/exchange_plan.h"

namespace baleen {

struct AwaitArgs;
struct BoxList;
struct ExpertPost;
struct GroupPost;
struct MergeArgs;
struct Post;
struct Turn;

// A MoE layer's picks for a rank's own rows, on the device.
struct OwnPicks {
  int rows = 0;
  const ExpertId* picks = nullptr;
  const float* weights = nullptr;
  SlotTable placement;
};

// A rank's part of a MoE layer's experts.
struct HeldExperts {
  // Null to run no experts. The picks' outputs are then the rows that the scratch begins with.
  const PackedMlps* weights = nullptr;
  const ExpertId* ids = nullptr;  // [slots_per_block] on the device: what each slot holds, or kNone
  Gating gating;
};

// One micro-batch's dealings with other ranks during one pass. All of them only enqueue work, except that
// `serve` waits for its stream in a high-throughput step.
class Lane {
 public:
  // `most_rows` is the most that any group has in this lane in this step. A lane of a low-latency step may be
  // captured, and then serves every step that has no more.
  Lane(const Post& post, Stream& stream, int index, ExchangeMode mode, int most_rows);

  // For the layers that follow, where it takes the rows of the other lane too.
  void resize(int most_rows);

  // Within the group, whose members all make the same calls with the same number of rows. With no rows, or in
  // a group of one, nothing is exchanged. `layer` is for errors, and is -1 outside the layers. A pass that
  // exchanges anything must do so twice, as only the second shows that the first has been read.
  //
  // Each member's `rows` becomes the sum of all members', added in rank order. Only the first call of a pass
  // may have F32 rows as wide as the hidden state.
  void sum(const Matrix& rows, int layer);
  // The same in two calls, with no other call of this group between them, and for a member's own rows alone.
  void offer(const Matrix& rows, int layer);
  void sum_own(const Matrix& rows, int layer);
  // Each member has its own rows of `rows`, and gets the rest.
  void spread_rows(const Matrix& rows, int layer);
  // `part` has this member's slice of the vocabulary, and `logits` gets all of them.
  void spread_logits(const Matrix& part, const Matrix& logits);

  // Among all ranks, which all make these three calls for every MoE layer, with rows or without. Where there
  // are two sides, a rank enqueues nothing for the calls that are the other side's.
  //
  // The codes travel if `input` has them, which must be so on every rank or on none, rows or no rows.
  void dispatch(int layer, const OwnPicks& picks, const Operand& input);
  void serve(int layer, const HeldExperts& experts, Scratch scratch);
  // `out` = the routed experts' sum + `shared`, which may be absent or `out` itself.
  void settle(int layer, const OwnPicks& picks, const Matrix& shared, const Matrix& out);

  // The scratch that `serve` needs in any step. `shape` has a count of zero where no experts are run.
  static size_t serve_bytes(const Sizing& sizing, const ExchangePlan& plan, const MlpShape& shape);

 private:
  enum class Leg : uint8_t { kOut, kBack };

  const ExpertPost& experts_post() const;
  Turn turn(int index, int layer) const;
  Turn turn(Leg leg, int layer) const;
  void signal(const Turn& turn, const BoxList& list, int record_bytes, int32_t* counts, int count = 0);
  void await(const Turn& turn, const BoxList& list, int record_bytes, int32_t* counts, Range party);
  void await_neighbours(int layer);
  void share(const Matrix& rows, int record_cols, int layer);
  void merge(MergeArgs args, int record_cols, int layer);
  bool alone(const Matrix& rows) const;
  Matrix own_part(const Matrix& rows) const;

  const Post& post_;
  Stream& stream_;
  int index_;
  ExchangeMode mode_;
  int most_own_rows_ = 0;
  int shares_ = 0;
  DType token_dtype_ = DType::kBf16;
};

}  // namespace baleen
