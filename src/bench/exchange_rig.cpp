#include "bench/exchange_rig.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <latch>
#include <mutex>
#include <numeric>
#include <thread>

#include "bench/timing.h"
#include "ops/arena.h"
#include "ops/exchange.h"
#include "ops/forwarding_stream.h"

namespace baleen {
namespace {

using Clock = std::chrono::steady_clock;

// A step has enough layers to last about this long, so that starting it does not show.
constexpr double kStepSeconds = 0.02;
constexpr int kTrialLayers = 2;
constexpr int kMostLayers = 200;

class GatedStream final : public ForwardingStream {
 public:
  using ForwardingStream::ForwardingStream;

  void exchange(const ExchangeOp& op) override {
    const bool homeward = std::holds_alternative<ReplyArgs>(op.args) ||
                          std::holds_alternative<RelayArgs>(op.args) ||
                          std::holds_alternative<SettleArgs>(op.args);
    if (!homeward || !outward_only) inner_->exchange(op);
  }

  bool outward_only = false;
};

int token_bytes(const ExchangePlan& plan, bool fp8) {
  return fp8 ? plan.hidden + ceil_div(plan.hidden, kFp8Block) * static_cast<int>(sizeof(float))
             : plan.hidden * static_cast<int>(size_of(plan.dtype));
}

template <class T>
void upload(Stream& stream, T* device, const std::vector<T>& host) {
  stream.upload(device, host.data(), host.size() * sizeof(T));
  stream.synchronize();
}

// Between -1 and 1.
void randomize(Stream& stream, const Matrix& matrix, uint64_t seed) {
  std::vector<float> values(static_cast<size_t>(matrix.rows) * matrix.stride);
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = static_cast<float>(mix64(mix64(seed) + i) >> 40) / (1 << 23) - 1;
  std::vector<std::byte> bytes(values.size() * size_of(matrix.dtype));
  narrow(matrix.dtype, values.data(), bytes.data(), values.size());
  upload(stream, matrix.row<std::byte>(0), bytes);
}

// Runs `lay_out` once to size a buffer, and again to fill in its addresses.
template <class LayOut>
Buffer allocate(Backend& backend, const LayOut& lay_out) {
  Arena measure;
  lay_out(measure);
  Buffer buffer = backend.allocate(measure.used_bytes());
  Arena arena(buffer.get());
  lay_out(arena);
  return buffer;
}

}  // namespace

struct ExchangeRig::Rank {
  Rank(Backend& own_backend, const ExchangePlan& plan, int rank, int rows, bool fp8,
       const PackedMlps* weights);
  void prepare_copies(Rows received, bool fp8);
  void enqueue(Pass pass, ExchangeMode mode, int layers);

  Backend& backend;
  GatedStream stream;
  Exchange exchange;
  Buffer memory;
  OwnPicks own;
  std::vector<ExpertId> picks;  // a copy on the host
  HeldExperts held;
  Operand input;
  Matrix out;
  Scratch scratch;
  Buffer copy_memory;
  std::array<GatherArgs, 2> copies;
  std::array<std::unique_ptr<Graph>, kPasses> graphs;
};

ExchangeRig::Rank::Rank(Backend& own_backend, const ExchangePlan& plan, int rank, int rows, bool fp8,
                        const PackedMlps* weights)
    : backend(own_backend), stream(backend.make_stream()), exchange(backend, stream, plan, rank) {
  const RoutingRule& rule = plan.rule;
  picks.resize(static_cast<size_t>(rows) * rule.picks);
  std::vector<ExpertId> ids(plan.layout.slots_per_block(rule.experts), ExpertId::kNone);
  const Range experts = plan.layout.experts_of(rank, rule.experts);
  for (int i = 0; i < experts.count; ++i) ids[i] = ExpertId{experts.first + i};

  RouteArgs route{.rule = rule};
  int32_t* positions = nullptr;
  SlotId* placement = nullptr;
  ExpertId* held_ids = nullptr;
  memory = allocate(backend, [&](Arena& arena) {
    route.logits = arena.matrix(DType::kF32, rows, rule.experts);
    route.positions = positions = arena.take<int32_t>(rows);
    route.picks = arena.take<ExpertId>(picks.size());
    route.weights = arena.take<float>(picks.size());
    placement = arena.take<SlotId>(rule.experts);
    held_ids = arena.take<ExpertId>(ids.size());
    input = arena.operand(plan.dtype, rows, plan.hidden, fp8);
    out = arena.matrix(plan.dtype, rows, plan.hidden);
    scratch = arena.bytes(Lane::serve_bytes(backend, plan, weights ? weights->shape : MlpShape{.count = 0}));
  });
  own = {rows, route.picks, route.weights, {placement}};
  held = {weights, held_ids};

  upload(stream, positions, std::vector<int32_t>(rows));
  upload(stream, placement, linear_placement(plan.layout, rule.experts));
  upload(stream, held_ids, ids);
  randomize(stream, route.logits, 2 * rank);
  randomize(stream, input.values, 2 * rank + 1);
  if (fp8) stream.quantize(input);
  stream.route(route);
  stream.download(picks.data(), route.picks, picks.size() * sizeof(ExpertId));
  // Where no experts run, their outputs are the rows that the scratch begins with.
  const size_t outputs_bytes = 2 * picks.size() * plan.hidden * size_of(plan.dtype);
  stream.fill(scratch.data(), std::byte{0x3C}, std::min(scratch.size(), outputs_bytes));
  stream.synchronize();
}

void ExchangeRig::Rank::prepare_copies(Rows received, bool fp8) {
  const std::array widths = {token_bytes(exchange.plan(), fp8), token_bytes(exchange.plan(), false)};
  const std::array rows = {static_cast<int>(received.outward_bytes / widths[0]),
                           static_cast<int>(received.homeward_bytes / widths[1])};
  std::vector<int32_t> order(std::max({rows[0], rows[1], 1}));
  std::iota(order.begin(), order.end(), 0);
  int32_t* indices = nullptr;
  copy_memory = allocate(backend, [&](Arena& arena) {
    indices = arena.take<int32_t>(order.size());
    for (size_t i = 0; i < copies.size(); ++i) {
      copies[i] = {arena.matrix(DType::kFp8, rows[i], widths[i]), indices,
                   arena.matrix(DType::kFp8, rows[i], widths[i])};
    }
  });
  for (const GatherArgs& copy : copies)
    stream.fill(copy.input.data, std::byte{0x3C}, static_cast<size_t>(copy.input.rows) * copy.input.stride);
  upload(stream, indices, order);
}

void ExchangeRig::Rank::enqueue(Pass pass, ExchangeMode mode, int layers) {
  stream.outward_only = pass == Pass::kOutward;
  Lane lane = exchange.lane(0, mode, own.rows);
  for (int layer = 0; layer < layers; ++layer) {
    if (pass == Pass::kCopy) {
      for (const GatherArgs& copy : copies) stream.gather(copy);
    } else {
      lane.dispatch(layer, own, input);
      lane.serve(layer, held, scratch);
      lane.settle(layer, own, {}, out);
    }
  }
}

// Starts work(rank) on all ranks at once, and returns the time until the last has ended. If one throws, the
// others' waits are stopped.
template <class Work>
double ExchangeRig::on_ranks(const Work& work) {
  std::latch ready(std::ssize(ranks_));
  std::mutex mutex;
  std::exception_ptr failure;
  Clock::time_point start = Clock::time_point::max();
  Clock::time_point end;
  std::vector<std::jthread> threads;
  threads.reserve(ranks_.size());
  for (const std::unique_ptr<Rank>& rank : ranks_) {
    threads.emplace_back([&, own = rank.get()] {
      ready.arrive_and_wait();
      try {
        const Clock::time_point began = Clock::now();
        work(*own);
        const Clock::time_point ended = Clock::now();
        const std::scoped_lock lock(mutex);
        start = std::min(start, began);
        end = std::max(end, ended);
      } catch (...) {
        const std::scoped_lock lock(mutex);
        if (!failure) failure = std::current_exception();
        for (const std::unique_ptr<Rank>& other : ranks_) other->exchange.stop();
      }
    });
  }
  threads.clear();
  if (failure) {
    for (const std::unique_ptr<Rank>& rank : ranks_) rank->stream.synchronize();
    std::rethrow_exception(failure);
  }
  return seconds_between(start, end);
}

ExchangeRig::ExchangeRig(std::span<const std::unique_ptr<Backend>> backends, const ExchangePlan& plan,
                         ExchangeMode mode, bool fp8, std::span<const std::unique_ptr<PackedMlps>> experts)
    : plan_(plan),
      mode_(mode),
      fp8_(fp8),
      graphs_(backends[0]->traits().graphs && mode == ExchangeMode::kLowLatency),
      networks_(make_local_networks(plan.layout.nodes)) {
  const Layout& layout = plan.layout;
  std::vector<Exchange*> exchanges;
  for (int rank = 0; rank < layout.ranks(); ++rank) {
    ranks_.push_back(std::make_unique<Rank>(*backends[rank], plan, rank, plan.dispatch_rows(mode), fp8,
                                            experts.empty() ? nullptr : experts[rank].get()));
    exchanges.push_back(&ranks_.back()->exchange);
  }

  for (int rank = 0; rank < layout.ranks() && experts.empty(); ++rank) {
    Rows received;
    for (int other = 0; other < layout.ranks(); ++other) {
      received.outward_bytes += rows_between(other, {rank, 1}).outward_bytes;
      received.homeward_bytes += rows_between(rank, {other, 1}).homeward_bytes;
    }
    ranks_[rank]->prepare_copies(received, fp8);
  }

  for (int node = 0; node < layout.nodes; ++node) {
    const auto neighbours = std::span(exchanges).subspan(layout.node_ranks(node).first, layout.node_size());
    std::vector<Convoy> convoys;
    for (Exchange* exchange : neighbours) {
      exchange->connect(neighbours);
      for (Convoy& convoy : exchange->convoys(nullptr)) convoys.push_back(std::move(convoy));
    }
    if (layout.nodes == 1) continue;
    ferries_.push_back(start_ferry(*networks_[node], std::move(convoys), [this](const std::string& why) {
      const std::scoped_lock lock(mutex_);
      ferry_failure_ = why;
      for (const std::unique_ptr<Rank>& rank : ranks_) rank->exchange.stop();
    }));
  }
}

ExchangeRig::~ExchangeRig() = default;

// A token goes to some ranks once. Back comes a row for each sum group whose picks are all there, and one for
// each other pick there.
ExchangeRig::Rows ExchangeRig::rows_between(int home, Range ranks) const {
  const RoutingRule& rule = plan_.rule;
  const int lowest = plan_.layout.experts_of(ranks.first, rule.experts).first;
  const int end = plan_.layout.experts_of(ranks.end() - 1, rule.experts).end();
  const auto there = [&](ExpertId pick) { return pick >= ExpertId{lowest} && pick < ExpertId{end}; };
  const auto group_of = [&](ExpertId pick) { return static_cast<int>(pick) / rule.sum_group_size(); };
  int64_t tokens = 0;
  int64_t replies = 0;
  const std::vector<ExpertId>& picks = ranks_[home]->picks;
  for (auto row = picks.begin(); row != picks.end(); row += rule.picks) {
    const auto row_end = row + rule.picks;
    tokens += std::any_of(row, row_end, there) ? 1 : 0;
    for (auto first = row; first != row_end;) {
      const auto last =
          std::find_if(first, row_end, [&](ExpertId pick) { return group_of(pick) != group_of(*first); });
      replies += std::all_of(first, last, there) ? 1 : std::count_if(first, last, there);
      first = last;
    }
  }
  return {tokens * token_bytes(plan_, fp8_), replies * token_bytes(plan_, false)};
}

ExchangeRig::Rows ExchangeRig::to_ranks() const {
  Rows all;
  for (int home = 0; home < plan_.layout.ranks(); ++home) {
    for (int holder = 0; holder < plan_.layout.ranks(); ++holder) all += rows_between(home, {holder, 1});
  }
  return all;
}

ExchangeRig::Rows ExchangeRig::between_nodes() const {
  const Layout& layout = plan_.layout;
  Rows all;
  for (int home = 0; home < layout.ranks(); ++home) {
    for (int node = 0; node < layout.nodes; ++node) {
      if (node != layout.node_of(home)) all += rows_between(home, layout.node_ranks(node));
    }
  }
  return all;
}

int64_t ExchangeRig::measure_wire_bytes() {
  const auto so_far = [&] {
    int64_t bytes = 0;
    for (const std::unique_ptr<Ferry>& ferry : ferries_)
      bytes += ferry->traffic().dispatch_bytes + ferry->traffic().relay_bytes;
    return bytes;
  };
  const int64_t before = so_far();
  run_step(Pass::kWhole, 1, false);
  return so_far() - before;
}

double ExchangeRig::run_step(Pass pass, int layers, bool replay) {
  std::vector<std::shared_ptr<void>> watches;
  watches.reserve(ferries_.size());
  for (const std::unique_ptr<Ferry>& ferry : ferries_) watches.push_back(ferry->keep_watch());
  return on_ranks([&](Rank& rank) {
    rank.exchange.begin_step();
    if (replay) {
      rank.stream.replay(*rank.graphs[static_cast<size_t>(pass)]);
    } else {
      rank.enqueue(pass, mode_, layers);
    }
    const Fault* fault = rank.exchange.end_step();
    rank.stream.synchronize();
    if (fault->kind == Fault::Kind::kNone) return;
    const std::scoped_lock lock(mutex_);
    require(ferry_failure_.empty(), "{}", ferry_failure_);
    throw ExchangeError(*fault);
  });
}

double ExchangeRig::time_layer(Pass pass) {
  int& layers = layers_[static_cast<size_t>(pass)];
  if (layers == 0) {
    run_step(pass, 1, false);
    const double trial = run_step(pass, kTrialLayers, false) / kTrialLayers;
    layers = static_cast<int>(std::clamp<double>(kStepSeconds / trial, kTrialLayers, kMostLayers));
    if (graphs_) {
      on_ranks([&](Rank& rank) {
        rank.graphs[static_cast<size_t>(pass)] =
            rank.stream.capture([&] { rank.enqueue(pass, mode_, layers); });
      });
      run_step(pass, layers, true);
    }
  }
  return run_step(pass, layers, graphs_) / layers;
}

}  // namespace baleen
