// No experts run. Each rank answers every pick with a row of its own, so that what a home gets back says who
// answered. All values are small whole numbers, whose sums are exact until the last rounding.

#include "exchange/probe.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <string>
#include <vector>

#include "ops/arena.h"

namespace baleen {
namespace {

constexpr int kRows = 4;  // that a rank sends in one step

using Values = std::function<float(int row, int col)>;

float known_value(int rank, int row, int col) {
  return static_cast<float>(mix64(mix64(rank * kRows + row) + col) % 16) - 7;
}

float known_sum(Range ranks, int row, int col) {
  float total = 0;
  for (int rank = ranks.first; rank < ranks.end(); ++rank) total += known_value(rank, row, col);
  return total;
}

float weight_of(size_t pick) { return pick % 3 == 0 ? 2.0F : 1.0F; }

// The ranges ascend, and may repeat.
std::string describe(const std::vector<Range>& ranges) {
  std::vector<int> ranks;
  for (const Range& range : ranges) {
    for (int rank = ranks.empty() ? range.first : std::max(range.first, ranks.back() + 1); rank < range.end();
         ++rank)
      ranks.push_back(rank);
  }
  return describe_ranks(ranks);
}

// A step is small enough for either lane.
int step_rows(const ExchangePlan& plan, int planned) {
  return std::min(kRows, ceil_div(planned, plan.lanes));
}

size_t serve_bytes(const Sizing& sizing, ExchangePlan plan) {
  plan.low_latency_rows = step_rows(plan, plan.low_latency_rows);
  plan.high_throughput_rows = step_rows(plan, plan.high_throughput_rows);
  return Lane::serve_bytes(sizing, plan, {.count = 0});
}

// The rest of the scratch is for `serve`.
struct Memory {
  Memory(Arena& arena, const ExchangePlan& plan)
      : picks(arena.take<ExpertId>(kRows * plan.rule.picks)),
        weights(arena.take<float>(kRows * plan.rule.picks)),
        placement(arena.take<SlotId>(plan.rule.experts)),
        held(arena.take<ExpertId>(plan.slots_per_block())),
        answer(arena.matrix(plan.dtype, 1, plan.hidden)),
        most_answers(plan.layout.attention_ranks() * kRows * plan.rule.picks),
        zeros(arena.take<int32_t>(most_answers)),
        rows(arena.matrix(plan.dtype, kRows, plan.hidden)),
        embeddings(arena.matrix(DType::kF32, kRows, plan.hidden)),
        logits_part(arena.matrix(DType::kF32, 1, plan.layout.vocabulary_part(plan.vocabulary))),
        logits(arena.matrix(DType::kF32, 1, plan.vocabulary)) {}

  ExpertId* picks;
  float* weights;
  SlotId* placement;
  ExpertId* held;
  Matrix answer;
  int most_answers;
  int32_t* zeros;
  Matrix rows;
  Matrix embeddings;
  Matrix logits_part;
  Matrix logits;
};

// It goes on after a failure, so that the other ranks hear of it and are not left waiting.
class Probe {
 public:
  Probe(Exchange& exchange, Scratch scratch)
      : exchange_(exchange),
        stream_(exchange.stream()),
        plan_(exchange.plan()),
        layout_(plan_.layout),
        rank_(exchange.rank()),
        arena_(scratch.data()),
        memory_(arena_, plan_) {
    require(arena_.used_bytes() <= scratch.size(),
            "the probe needs over {} bytes of scratch, and there are {}", arena_.used_bytes(),
            scratch.size());
    serving_ = scratch.subspan(arena_.used_bytes());
  }

  void through_experts(int lane, ExchangeMode mode);
  void through_group(int lane);
  const std::string& failure() const { return failure_; }

 private:
  void prepare_experts();
  void send_picks(int lane, ExchangeMode mode, const std::vector<ExpertId>& picks);

  template <class T>
  void upload(T* device, const std::vector<T>& host) {
    if (host.empty()) return;
    stream_.upload(device, host.data(), host.size() * sizeof(T));
    stream_.synchronize();
  }
  void write(const Matrix& matrix, const Values& values) {
    upload(matrix.row<std::byte>(0), stored(matrix, values));
  }
  // Whole rows, with zeros between them, so that a matrix takes one copy.
  static std::vector<std::byte> stored(const Matrix& matrix, const Values& values);
  // `senders` describes the ranks that a row's values come from.
  void compare(const Matrix& matrix, const Values& expected,
               const std::function<std::string(int row)>& senders);
  void end_step(std::string_view subject, int lane);

  Exchange& exchange_;
  Stream& stream_;
  const ExchangePlan& plan_;
  const Layout& layout_;
  int rank_;
  Arena arena_;
  Memory memory_;
  Scratch serving_;
  std::vector<SlotId> placement_;
  std::string wrong_senders_;
  std::string failure_;
};

std::vector<std::byte> Probe::stored(const Matrix& matrix, const Values& values) {
  std::vector<float> wide(static_cast<size_t>(matrix.rows) * matrix.stride);
  for (int r = 0; r < matrix.rows; ++r) {
    for (int c = 0; c < matrix.cols; ++c) wide[r * matrix.stride + c] = values(r, c);
  }
  std::vector<std::byte> bytes(wide.size() * size_of(matrix.dtype));
  narrow(matrix.dtype, wide.data(), bytes.data(), wide.size());
  return bytes;
}

void Probe::compare(const Matrix& matrix, const Values& expected,
                    const std::function<std::string(int row)>& senders) {
  const std::vector<std::byte> wanted = stored(matrix, expected);
  std::vector<std::byte> got(wanted.size());
  stream_.download(got.data(), matrix.data, got.size());
  stream_.synchronize();
  const size_t element_bytes = size_of(matrix.dtype);
  for (int r = 0; r < matrix.rows && wrong_senders_.empty(); ++r) {
    const size_t at = r * element_bytes * matrix.stride;
    if (std::memcmp(&got[at], &wanted[at], matrix.cols * element_bytes) != 0) wrong_senders_ = senders(r);
  }
}

// A fault explains wrong values, so it is reported in their place.
void Probe::end_step(std::string_view subject, int lane) {
  const Fault* fault = exchange_.end_step();
  stream_.synchronize();
  const bool faulted = fault->kind != Fault::Kind::kNone;
  if (!failure_.empty() || (!faulted && wrong_senders_.empty())) return;
  failure_ = fmt::format("the probe of the {} exchange{} failed: {}", subject,
                         lane == 0 ? "" : " for the second micro-batch",
                         faulted ? ExchangeError(*fault).what()
                                 : fmt::format("rank {} got wrong values from {}", rank_, wrong_senders_));
}

void Probe::prepare_experts() {
  const int experts = plan_.rule.experts;
  const Range own = layout_.experts_of(rank_, experts);
  std::vector<ExpertId> held(plan_.slots_per_block(), ExpertId::kNone);
  for (int i = 0; i < own.count; ++i) held[i] = ExpertId{own.first + i};
  std::vector<float> weights(kRows * plan_.rule.picks);
  for (size_t i = 0; i < weights.size(); ++i) weights[i] = weight_of(i);
  placement_ = linear_placement(layout_, experts, plan_.redundant_experts);
  upload(memory_.held, held);
  upload(memory_.weights, weights);
  upload(memory_.placement, placement_);
  upload(memory_.zeros, std::vector<int32_t>(memory_.most_answers));
  write(memory_.answer, [&](int, int col) { return known_value(rank_, 0, col); });
}

// A row's picks are spread evenly, and each row's lie one further on, until every expert has been picked.
void Probe::through_experts(int lane, ExchangeMode mode) {
  const RoutingRule& rule = plan_.rule;
  const int rows = step_rows(plan_, plan_.dispatch_rows(mode));
  if (rule.experts == 0 || rows == 0) return;
  prepare_experts();
  for (int first = 0; first < ceil_div(rule.experts, rule.picks); first += rows) {
    std::vector<ExpertId> picks;
    for (int r = first; r < first + rows; ++r) {
      for (int p = 0; p < rule.picks; ++p)
        picks.push_back(ExpertId{(rank_ + r + p * rule.experts / rule.picks) % rule.experts});
      std::sort(picks.end() - rule.picks, picks.end());
    }
    send_picks(lane, mode, picks);
  }
}

void Probe::send_picks(int index, ExchangeMode mode, const std::vector<ExpertId>& picks) {
  const int each = plan_.rule.picks;
  const OwnPicks own{
      static_cast<int>(picks.size()) / each, memory_.picks, memory_.weights, {memory_.placement}};
  const Matrix rows = memory_.rows.slice_rows(0, own.rows);
  upload(memory_.picks, picks);
  write(rows, [&](int row, int col) { return known_value(rank_, row, col); });
  const auto room = static_cast<int>(
      std::min<size_t>(memory_.most_answers, serving_.size() / (plan_.hidden * size_of(plan_.dtype))));
  stream_.gather(
      {memory_.answer, memory_.zeros, Arena(serving_.data()).matrix(plan_.dtype, room, plan_.hidden)});

  exchange_.begin_step();
  Lane lane = exchange_.lane(index, mode, own.rows * layout_.group_size);
  lane.dispatch(0, own, {.values = rows});
  lane.serve(0, {.ids = memory_.held}, serving_);
  lane.settle(0, own, {}, rows);
  if (!layout_.attends(rank_)) return end_step(name_of(mode), index);

  const auto holders = [&](int pick) {
    const int slot = static_cast<int>(placement_[static_cast<size_t>(picks[pick])]);
    return Range{layout_.holder(slot / plan_.slots_per_block(), 0), layout_.expert_slices};
  };
  compare(
      rows,
      [&](int row, int col) {
        float total = 0;
        for (int i = row * each; i < (row + 1) * each; ++i)
          total += weight_of(i) * known_sum(holders(i), 0, col);
        return total;
      },
      [&](int row) {
        std::vector<Range> all;
        for (int i = row * each; i < (row + 1) * each; ++i) all.push_back(holders(i));
        return describe(all);
      });
  end_step(name_of(mode), index);
}

// Four shares pass through all three of the group's boxes.
void Probe::through_group(int index) {
  if (layout_.group_size == 1) return;
  const Range members = layout_.group_ranks(layout_.group_of(rank_));
  const int count = step_rows(plan_, plan_.group_rows);
  const Matrix rows = memory_.rows.slice_rows(0, count);
  const Values own = [&](int row, int col) { return known_value(rank_, row, col); };
  const auto everyone = [&](int) { return describe({members}); };

  exchange_.begin_step();
  if (!layout_.attends(rank_)) return end_step("tensor-parallel", index);
  Lane lane = exchange_.lane(index, ExchangeMode::kLowLatency, count);
  for (const Matrix& summed : {memory_.embeddings.slice_rows(0, count), rows}) {
    write(summed, own);
    lane.sum(summed, -1);
    compare(summed, [&](int row, int col) { return known_sum(members, row, col); }, everyone);
  }

  const auto owner = [&](int row) { return members.first + row / ceil_div(count, members.count); };
  write(rows, own);
  lane.spread_rows(rows, -1);
  compare(
      rows, [&](int row, int col) { return known_value(owner(row), row, col); },
      [&](int row) { return describe_ranks({owner(row)}); });

  if (plan_.logit_rows > 0) {
    const int width = memory_.logits_part.cols;
    const Matrix part =
        memory_.logits_part.slice_cols(0, fixed_part(plan_.vocabulary, width, rank_ - members.first).count);
    write(part, own);
    lane.spread_logits(part, memory_.logits);
    compare(
        memory_.logits,
        [&](int row, int col) { return known_value(members.first + col / width, row, col % width); },
        everyone);
  }
  end_step("tensor-parallel", index);
}

}  // namespace

void probe(Exchange& exchange, Scratch scratch) {
  Probe probe(exchange, scratch);
  for (int lane = 0; lane < exchange.plan().lanes; ++lane) {
    probe.through_experts(lane, ExchangeMode::kLowLatency);
    probe.through_experts(lane, ExchangeMode::kHighThroughput);
    probe.through_group(lane);
  }
  require(probe.failure().empty(), "{}", probe.failure());
}

size_t probe_bytes(const Sizing& sizing, const ExchangePlan& plan) {
  Arena arena;
  const Memory memory(arena, plan);
  return arena.used_bytes() + serve_bytes(sizing, plan);
}

}  // namespace baleen
