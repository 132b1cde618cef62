#include "exchange/moe_ranks.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "support/compare.h"
#include "support/random.h"
#include "support/workbench.h"

namespace baleen::test {
namespace {

constexpr int kSliceWidth = 32;

ExchangePlan plan_for(const MoeSetup& setup) {
  const int own_rows = ceil_div(setup.group_rows, setup.layout.group_size);
  return {.layout = setup.layout,
          .hidden = setup.hidden,
          .vocabulary = 203,
          .rule = setup.rule,
          .lanes = setup.lanes,
          .group_rows = setup.group_rows,
          .logit_rows = 2,
          .low_latency_rows = own_rows,
          .high_throughput_rows = own_rows,
          .round_picks = setup.round_picks,
          .timeout_seconds = setup.timeout_seconds};
}

MlpShape shape_of(const MoeSetup& setup, int count) {
  return {setup.fp8 ? DType::kFp8 : DType::kBf16, count, setup.hidden, kSliceWidth};
}

// From a few of the routing groups, as a router would.
void add_picks(const RoutingRule& rule, int first_experts, Random& random, std::vector<ExpertId>& picks) {
  const std::vector<int> standing = random.permutation(rule.groups);
  std::vector<int> ids;
  while (std::ssize(ids) < rule.picks) {
    const int id = random.below(first_experts > 0 ? first_experts : rule.experts);
    const bool kept = first_experts > 0 || standing[id / (rule.experts / rule.groups)] < rule.kept_groups;
    if (kept && std::ranges::count(ids, id) == 0) ids.push_back(id);
  }
  std::ranges::sort(ids);
  for (const int id : ids) picks.push_back(ExpertId{id});
}

template <class T>
std::vector<T> part_of(const std::vector<T>& all, Range rows, int each) {
  return {all.begin() + rows.first * each, all.begin() + rows.end() * each};
}

}  // namespace

Range Batch::rows_of(int group) const {
  return {std::accumulate(group_rows.begin(), group_rows.begin() + group, 0), group_rows[group]};
}

struct MoeRanks::Memory {
  std::unique_ptr<PackedMlps> experts;
  Tables tables;
  Operand state;
  Matrix shared;  // and in the end, the result
  std::array<ExpertId*, kLayers> picks{};
  float* weights = nullptr;
  Scratch scratch;
  std::unique_ptr<Graph> graph;
};

MoeRanks::MoeRanks(const std::string& backend, const MoeSetup& moe_setup)
    : setup(moe_setup),
      cluster(backend, plan_for(setup), setup.cpu_threads),
      placement_(linear_placement(setup.layout, setup.rule.experts)),
      memory_(cluster.size()) {
  if (setup.scattered) {
    const std::vector<SlotId> linear = placement_;
    std::ranges::transform(Random(1).permutation(setup.rule.experts), placement_.begin(),
                           [&](int other) { return linear[other]; });
  }
  cluster.each([&](ClusterRank& rank) { prepare(rank); });
}

MoeRanks::~MoeRanks() = default;

MoeRanks::Tables MoeRanks::tables(int rank) const { return memory_[rank].tables; }

// Narrow MLPs side by side are one wide MLP.
std::vector<MlpSource> MoeRanks::experts_of_slice(int slice) const {
  return random_mlps(shape_of(setup, setup.rule.experts), 10 + slice);
}

void MoeRanks::prepare(ClusterRank& rank) {
  const Layout& layout = setup.layout;
  const ExchangePlan& plan = cluster.plan();
  const int slots = layout.slots_per_block(setup.rule.experts);
  std::vector<ExpertId> held(slots, ExpertId::kNone);
  for (int expert = 0; expert < setup.rule.experts; ++expert) {
    const auto slot = static_cast<int>(placement_[expert]);
    if (slot / slots == layout.block_of(rank.index)) held[slot % slots] = ExpertId{expert};
  }
  const std::vector<MlpSource> all = experts_of_slice(layout.slice_of(rank.index));
  std::vector<MlpSource> own;
  for (const ExpertId expert : held) {
    if (expert != ExpertId::kNone) own.push_back(all[static_cast<size_t>(expert)]);
  }

  Memory& memory = memory_[rank.index];
  const int rows = setup.group_rows;
  memory.experts = rank.backend->pack_mlps(own);
  memory.tables = {rank.take_array<SlotId>(placement_.size()), rank.take_array<ExpertId>(slots)};
  memory.state.values = rank.take_matrix(plan.dtype, rows, plan.hidden);
  if (setup.fp8) {
    memory.state.codes = rank.take_matrix(DType::kFp8, rows, plan.hidden);
    memory.state.scales = rank.take_matrix(DType::kF32, rows, ceil_div(plan.hidden, kFp8Block));
  }
  memory.shared = rank.take_matrix(plan.dtype, rows, plan.hidden);
  for (ExpertId*& picks : memory.picks) picks = rank.take_array<ExpertId>(rows * setup.rule.picks);
  memory.weights = rank.take_array<float>(rows * setup.rule.picks);
  memory.scratch = rank.take(Lane::serve_bytes(*rank.backend, plan, memory.experts->shape));
  rank.write(memory.tables.placement, placement_);
  rank.write(memory.tables.held, held);
}

Batch MoeRanks::make_batch(const BatchShape& shape, uint64_t seed) const {
  Batch batch;
  for (int group = 0; group < setup.layout.groups; ++group)
    batch.group_rows.push_back(shape.group_rows[group % shape.group_rows.size()]);
  const int rows = batch.rows_of(setup.layout.groups - 1).end();
  batch.input = random_activations(rows, setup.hidden, seed);
  batch.shared = random_matrix(rows, setup.hidden, ~seed);
  Random random(seed);
  for (int r = 0; r < rows; ++r) {
    const bool padding = shape.padding_period > 0 && (r + 1) % shape.padding_period == 0;
    for (std::vector<ExpertId>& picks : batch.picks) {
      if (padding) {
        picks.insert(picks.end(), setup.rule.picks, ExpertId::kNone);
      } else {
        add_picks(setup.rule, shape.first_experts, random, picks);
      }
    }
    for (int p = 0; p < setup.rule.picks; ++p)
      batch.weights.push_back(padding ? 0.0F : random.uniform(0.05F, 0.5F));
  }
  return batch;
}

HostMatrix MoeRanks::expect(Backend& device, const Batch& batch) const {
  const int slices = setup.layout.expert_slices;
  const int rows = batch.input.rows;
  const int each = setup.rule.picks;
  if (rows == 0) return batch.input;
  std::vector<std::unique_ptr<PackedMlps>> experts;
  for (int slice = 0; slice < slices; ++slice) experts.push_back(device.pack_mlps(experts_of_slice(slice)));

  HostMatrix state = batch.input;
  for (const std::vector<ExpertId>& host_picks : batch.picks) {
    Workbench bench(device);
    const Operand input = bench.input_operand(state, setup.fp8);
    const ExpertId* picks = bench.array(host_picks);
    const float* weights = bench.array(batch.weights);
    const Matrix outputs = bench.output(rows * each, setup.hidden, bench.activation());
    const Matrix shared = slices == 1 ? bench.input(batch.shared, bench.activation()) : Matrix{};
    const Matrix out = bench.output(rows, setup.hidden, bench.activation());
    const Scratch scratch = bench.scratch(device.experts_scratch_bytes(experts[0]->shape, rows, each));
    HostMatrix total(rows, setup.hidden);
    const auto add = [&](const HostMatrix& more) {
      std::ranges::transform(total.values, more.values, total.values.begin(), std::plus());
    };
    for (const std::unique_ptr<PackedMlps>& slice : experts) {
      bench.stream().experts({input, slice.get(), picks, each, outputs, scratch});
      bench.stream().combine({outputs, picks, weights, each, setup.rule.sum_group_size(), shared, out});
      add(bench.read(out));
    }
    if (slices > 1) add(batch.shared);
    state = total.rounded_to(bench.activation());
  }
  return state;
}

// Each member of a group is given some of the input's rows and zeros for the rest, for the group to add up.
void MoeRanks::load(ClusterRank& rank, const Batch& batch) {
  const Layout& layout = setup.layout;
  const Memory& memory = memory_[rank.index];
  const Range rows = batch.rows_of(layout.group_of(rank.index));
  HostMatrix part = batch.input.slice_rows(rows.first, rows.count);
  for (int r = 0; r < rows.count; ++r) {
    if (r % layout.group_size != layout.member_of(rank.index)) part.fill_row(r, 0.0F);
  }
  rank.write(memory.state.values, part);
  rank.write(memory.shared, batch.shared.slice_rows(rows.first, rows.count));
  for (int layer = 0; layer < kLayers; ++layer)
    rank.write(memory.picks[layer], part_of(batch.picks[layer], rows, setup.rule.picks));
  rank.write(memory.weights, part_of(batch.weights, rows, setup.rule.picks));
}

void MoeRanks::enqueue(ClusterRank& rank, const Batch& batch, ExchangeMode mode) {
  struct Half {
    Lane lane;
    Range rows;
    Range own;  // among the group's rows, like those
  };
  const Layout& layout = setup.layout;
  const Memory& memory = memory_[rank.index];
  std::vector<Half> halves;
  for (int i = 0; i < setup.lanes; ++i) {
    const Range rows = even_part(batch.group_rows[layout.group_of(rank.index)], setup.lanes, i);
    const Range own = layout.own_rows(rank.index, rows.count);
    const int most = even_part(std::ranges::max(batch.group_rows), setup.lanes, i).count;
    halves.push_back({rank.exchange.lane(i, mode, most), rows, {rows.first + own.first, own.count}});
  }

  const auto cut = [](const auto& whole, Range rows) { return whole.slice_rows(rows.first, rows.count); };
  for (Half& half : halves) half.lane.sum(cut(memory.state.values, half.rows), -1);
  for (int layer = 0; layer < kLayers; ++layer) {
    const auto picks_of = [&](const Half& half) {
      const int first = half.own.first * setup.rule.picks;
      return OwnPicks{
          half.own.count, memory.picks[layer] + first, memory.weights + first, {memory.tables.placement}};
    };
    const Matrix& out = layer + 1 < kLayers ? memory.state.values : memory.shared;
    for (Half& half : halves) {
      if (setup.fp8) rank.stream.quantize(cut(memory.state, half.own));
      half.lane.dispatch(layer, picks_of(half), cut(memory.state, half.own));
    }
    for (Half& half : halves)
      half.lane.serve(layer, {memory.experts.get(), memory.tables.held}, memory.scratch);
    for (Half& half : halves) {
      half.lane.settle(layer, picks_of(half), cut(memory.shared, half.own), cut(out, half.own));
      half.lane.spread_rows(cut(out, half.rows), layer);
    }
  }
}

Outcome MoeRanks::step(const Batch& batch, const std::function<void(ClusterRank&)>& pass) {
  Outcome outcome{std::vector<Fault>(cluster.size()), std::vector<HostMatrix>(cluster.size())};
  cluster.each([&](ClusterRank& rank) {
    load(rank, batch);
    outcome.faults[rank.index] = rank.step([&] { pass(rank); });
    const int rows = batch.group_rows[setup.layout.group_of(rank.index)];
    outcome.results[rank.index] = rank.read(memory_[rank.index].shared.slice_rows(0, rows));
  });
  return outcome;
}

Outcome MoeRanks::run(const Batch& batch, ExchangeMode mode) {
  return step(batch, [&](ClusterRank& rank) { enqueue(rank, batch, mode); });
}

Fault MoeRanks::run(ClusterRank& rank, const Batch& batch, ExchangeMode mode) {
  load(rank, batch);
  return rank.step([&] { enqueue(rank, batch, mode); });
}

void MoeRanks::capture(const Batch& batch, bool stretches) {
  for (Memory& memory : memory_) memory.graph.reset();
  cluster.each([&](ClusterRank& rank) {
    const auto pass = [&] { enqueue(rank, batch, ExchangeMode::kLowLatency); };
    memory_[rank.index].graph = rank.stream.capture(pass);
    if (stretches) rank.stream.capture_stretches(pass);
  });
}

Outcome MoeRanks::replay(const Batch& batch) {
  return step(batch, [&](ClusterRank& rank) {
    rank.stream.tap ? rank.stream.replay_stretches() : rank.stream.replay(*memory_[rank.index].graph);
  });
}

testing::AssertionResult MoeRanks::none_is_wrong(const Outcome& outcome, const Batch& batch,
                                                 const HostMatrix& expected) const {
  for (int rank = 0; rank < cluster.size(); ++rank) {
    if (outcome.faults[rank].kind != Fault::Kind::kNone) continue;
    const Range rows = batch.rows_of(setup.layout.group_of(rank));
    testing::AssertionResult same =
        same_bits(outcome.results[rank], expected.slice_rows(rows.first, rows.count));
    if (!same) return same << " on rank " << rank << ", which has no fault";
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult MoeRanks::all_are_right(const Outcome& outcome, const Batch& batch,
                                                 const HostMatrix& expected) const {
  for (const Fault& fault : outcome.faults) {
    if (fault.kind != Fault::Kind::kNone) return testing::AssertionFailure() << describe(fault);
  }
  if (std::ranges::any_of(expected.values, [](float value) { return !std::isfinite(value); }))
    return testing::AssertionFailure() << "the expected values are not all finite, and so prove little";
  return none_is_wrong(outcome, batch, expected);
}

}  // namespace baleen::test
