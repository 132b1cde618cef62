#include "exchange/lane.h"

#include <algorithm>

#include "core/error.h"
#include "exchange/post.h"

namespace baleen {
namespace {

// Up to this size a sum is one exchange in which every member reads everything. Beyond it the reading costs
// more than a second exchange. The bits are the same.
constexpr size_t kOneShotBytes = 512 * 1024;

// Keeps a deadline within 64 bits of nanoseconds.
constexpr double kLongestWaitSeconds = 1e9;

// The most picks that can come to one rank when no home sends more than `rows`.
int most_picks(const ExchangePlan& plan, int rows) {
  return plan.layout.attention_ranks() * rows * std::min(plan.rule.picks, plan.slots_per_block());
}

// A round's last visit may run past its end.
int round_capacity(const ExchangePlan& plan) { return plan.round_picks + plan.rule.picks - 1; }

struct RoundMemory {
  RoundMemory(Arena& arena, const ExchangePlan& plan, DType token_dtype, int capacity)
      : outputs(arena.matrix(plan.dtype, capacity, plan.hidden)),
        picks(arena.take<ExpertId>(capacity)),
        sources(arena.take<int32_t>(capacity)),
        count(arena.take<int32_t>(1)) {
    (token_dtype == DType::kFp8 ? input.codes : input.values) =
        arena.matrix(token_dtype, capacity, plan.hidden);
    if (token_dtype == DType::kFp8)
      input.scales = arena.matrix(DType::kF32, capacity, ceil_div(plan.hidden, kFp8Block));
  }

  Matrix outputs;
  ExpertId* picks;
  int32_t* sources;
  int32_t* count;
  Operand input;
};

Routing routing_of(const OwnPicks& own) { return {own.rows, own.picks, own.weights, own.placement}; }

}  // namespace

Lane::Lane(const Post& post, Stream& stream, int index, ExchangeMode mode, int most_rows)
    : post_(post), stream_(stream), index_(index), mode_(mode) {
  resize(most_rows);
}

void Lane::resize(int most_rows) { most_own_rows_ = ceil_div(most_rows, post_.plan.layout.group_size); }

Turn Lane::turn(int index, int layer) const {
  return {.rank = post_.rank,
          .index = static_cast<uint16_t>(2 * index + index_),
          .layer = layer < 0 ? Fault::kNoLayer : static_cast<uint8_t>(layer),
          .checksums = post_.plan.checksums,
          .step = post_.step,
          .fault = post_.fault};
}

Turn Lane::turn(Leg leg, int layer) const { return turn(2 * layer + static_cast<int>(leg), layer); }

void Lane::signal(const Turn& turn, const BoxList& list, int record_bytes, int32_t* counts, int count) {
  stream_.exchange({SignalArgs{turn, list.on_device, list.size(), record_bytes, counts, count}});
}

void Lane::await(const Turn& turn, const BoxList& list, int record_bytes, int32_t* counts, Range party) {
  // Others wait for this rank meanwhile, and cannot see whom it waits for. So it must give up first, for the
  // blame to fall on the rank that is really stuck.
  const double seconds = post_.plan.timeout_seconds * (party.count < post_.plan.layout.ranks() ? 0.75 : 1.0);
  stream_.exchange(
      {AwaitArgs{turn, list.on_device, list.size(), record_bytes, counts,
                 static_cast<int64_t>(std::min(seconds, kLongestWaitSeconds) * 1e9), post_.stop, party}});
}

bool Lane::alone(const Matrix& rows) const { return rows.rows == 0 || post_.plan.layout.group_size == 1; }

Matrix Lane::own_part(const Matrix& rows) const {
  const Range own = post_.plan.layout.own_rows(post_.rank, rows.rows);
  return rows.slice_rows(own.first, own.count);
}

void Lane::share(const Matrix& rows, int record_cols, int layer) {
  const GroupPost& group = post_.lanes[index_].group[LanePost::group_post_of(shares_)];
  const Box& box = group.own.boxes[0];
  const int record_bytes = row_record_bytes(rows.dtype, record_cols);
  require(rows.rows <= box.capacity && static_cast<size_t>(rows.rows) * record_bytes <= group.bytes,
          "{} rows of {} bytes do not fit a box of {} bytes", rows.rows, record_bytes, group.bytes);
  stream_.exchange({ShareArgs{turn(shares_, layer), rows, record_cols, box.records}});
  signal(turn(shares_, layer), group.own, record_bytes, nullptr, rows.rows);
}

void Lane::merge(MergeArgs args, int record_cols, int layer) {
  const Layout& layout = post_.plan.layout;
  const GroupPost& group = post_.lanes[index_].group[LanePost::group_post_of(shares_)];
  args.turn = turn(shares_++, layer);
  args.boxes = group.members.on_device;
  args.counts = group.counts;
  args.members = layout.group_size;
  await(args.turn, group.members, row_record_bytes(args.out.dtype, record_cols), group.counts,
        layout.group_ranks(layout.group_of(post_.rank)));
  stream_.exchange({args});
}

void Lane::sum(const Matrix& rows, int layer) {
  if (alone(rows)) return;
  offer(rows, layer);
  // The first share's box is the only one that is sure to hold F32 rows.
  if (shares_ == 0 || size_of(rows.dtype) * rows.rows * rows.cols <= kOneShotBytes) {
    merge({.kind = MergeArgs::Kind::kSum, .rows = rows.rows, .out = rows}, rows.cols, layer);
  } else {
    sum_own(rows, layer);
    spread_rows(rows, layer);
  }
}

void Lane::offer(const Matrix& rows, int layer) {
  if (!alone(rows)) share(rows, rows.cols, layer);
}

void Lane::sum_own(const Matrix& rows, int layer) {
  if (alone(rows)) return;
  merge({.kind = MergeArgs::Kind::kSum,
         .rows = rows.rows,
         .first_row = post_.plan.layout.own_rows(post_.rank, rows.rows).first,
         .out = own_part(rows)},
        rows.cols, layer);
}

void Lane::spread_rows(const Matrix& rows, int layer) {
  if (alone(rows)) return;
  share(own_part(rows), rows.cols, layer);
  merge({.kind = MergeArgs::Kind::kRows,
         .rows = rows.rows,
         .part = ceil_div(rows.rows, post_.plan.layout.group_size),
         .out = rows},
        rows.cols, layer);
}

void Lane::spread_logits(const Matrix& part, const Matrix& logits) {
  if (alone(logits)) return;
  const int width = post_.plan.layout.vocabulary_part(logits.cols);
  share(part, width, -1);
  merge({.kind = MergeArgs::Kind::kColumns, .rows = logits.rows, .part = width, .out = logits}, width, -1);
}

const ExpertPost& Lane::experts_post() const {
  const std::optional<ExpertPost>& post = post_.lanes[index_].experts[static_cast<int>(mode_)];
  require(post && most_own_rows_ <= post->port.rows, "a {} exchange of {} rows a rank was not planned",
          name_of(mode_), most_own_rows_);
  return *post;
}

void Lane::dispatch(int layer, const OwnPicks& picks, const Operand& input) {
  const ExpertPost& post = experts_post();
  require(picks.rows <= most_own_rows_, "rank {} has {} rows in a step that was agreed to have at most {}",
          post_.rank, picks.rows, most_own_rows_);
  token_dtype_ = post.port.token_dtype(input);
  if (!post_.plan.layout.attends(post_.rank)) return;
  const Turn out = turn(Leg::kOut, layer);
  stream_.exchange({DispatchArgs{out, post.port, routing_of(picks), input}});
  signal(out, post.outboxes, token_record_bytes(token_dtype_, post.port.hidden), post.port.sent);
}

void Lane::serve(int layer, const HeldExperts& experts, Scratch scratch) {
  const ExchangePlan& plan = post_.plan;
  if (!plan.layout.holders().holds(post_.rank)) return;
  const ExpertPost& post = experts_post();
  const ExpertPort& port = post.port;
  const Turn out = turn(Leg::kOut, layer);
  const Turn back = turn(Leg::kBack, layer);
  await(out, post.inboxes, token_record_bytes(token_dtype_, port.hidden), port.arrived,
        {0, plan.layout.ranks()});
  stream_.exchange({SurveyArgs{out, port, token_dtype_, experts.ids, most_own_rows_}});

  const auto run_round = [&](const Round& round, int capacity) {
    Arena arena(scratch.data());
    const RoundMemory memory(arena, plan, token_dtype_, capacity);
    require(arena.used_bytes() <= scratch.size(), "{} picks need {} bytes of scratch, and there are {}",
            capacity, arena.used_bytes(), scratch.size());
    stream_.exchange(
        {CollectArgs{out, port, round, memory.input, memory.picks, memory.sources, memory.count}});
    if (experts.weights != nullptr) {
      stream_.experts({.input = memory.input,
                       .weights = experts.weights,
                       .picks = memory.picks,
                       .picks_per_row = 1,
                       .out = memory.outputs,
                       .scratch = scratch.subspan(arena.used_bytes()),
                       .list = {memory.sources, memory.count, round.expected_picks},
                       .gating = experts.gating});
    }
    stream_.exchange({ReplyArgs{back, port, round, experts.ids, memory.outputs}});
  };
  if (mode_ == ExchangeMode::kLowLatency) {
    const int most = most_picks(plan, most_own_rows_);
    const int even = plan.even_picks(most_own_rows_);
    if (most > 0) run_round({0, most, std::min(even, most)}, most);
  } else {
    stream_.download(post_.totals, port.totals, sizeof(VisitTotals));
    stream_.synchronize();
    const int total = post_.totals->picks;
    for (int first = 0; first < total; first += plan.round_picks) {
      const int picks = std::min(plan.round_picks, total - first);
      run_round({first, picks, picks}, std::min(round_capacity(plan), total - first));
    }
  }
  signal(back, post.replied, 0, nullptr);

  if (plan.layout.nodes == 1) return;
  await_neighbours(layer);
  stream_.exchange({RelayArgs{back, port, token_dtype_, most_own_rows_}});
  signal(back, post.relay_outboxes, port.reply_bytes(), port.sent);
}

void Lane::await_neighbours(int layer) {
  const ExpertPost& post = experts_post();
  const Layout& cells = post.port.layout;
  await(turn(Leg::kBack, layer), post.neighbours, 0, nullptr, cells.node_ranks(cells.node_of(post_.rank)));
}

void Lane::settle(int layer, const OwnPicks& picks, const Matrix& shared, const Matrix& out) {
  const Layout& layout = post_.plan.layout;
  if (!layout.attends(post_.rank)) return;
  const ExpertPost& post = experts_post();
  const Turn back = turn(Leg::kBack, layer);
  if (layout.nodes == 1) {
    await_neighbours(layer);
  } else {
    await(back, post.relay_inboxes, post.port.reply_bytes(), post.port.relayed, {0, layout.ranks()});
  }
  stream_.exchange({SettleArgs{back, post.port, routing_of(picks), shared, out}});
}

size_t Lane::serve_bytes(const Sizing& sizing, const ExchangePlan& plan, const MlpShape& shape) {
  const int capacity = std::max(most_picks(plan, plan.low_latency_rows),
                                std::min(most_picks(plan, plan.high_throughput_rows), round_capacity(plan)));
  size_t bytes = 0;
  for (const DType token_dtype : {plan.dtype, DType::kFp8}) {
    Arena arena;
    const RoundMemory memory(arena, plan, token_dtype, capacity);
    bytes = std::max(bytes, arena.used_bytes());
  }
  return bytes + (shape.count > 0 ? sizing.experts_scratch_bytes(shape, capacity, 1) : 0);
}

}  // namespace baleen
