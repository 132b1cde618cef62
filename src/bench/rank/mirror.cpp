#include "bench/rank/mirror.h"

#include <map>
#include <set>

#include "bench/arrays.h"
#include "core/error.h"
#include "ops/exchange.h"
#include "ops/forwarding_stream.h"

namespace baleen {
namespace {

// Where the layout's experts are, on the device.
struct Tables {
  SlotTable placement;
  const ExpertId* held = nullptr;  // of all slots
};

// What rank 0 reads in a layer in which every rank has `rows`. It all bears one stamp.
class Scene {
 public:
  Scene(Backend& backend, Stream& stream, const ExchangePlan& plan, const Tables& tables,
        const DispatchArgs& first)
      : stream_(stream),
        arrays_(backend, stream),
        tables_(tables),
        port_(first.port),
        ranks_(plan.layout.ranks()),
        rows_(first.routing.rows),
        token_dtype_(port_.token_dtype(first.input)),
        turn_{.checksums = plan.checksums,
              .step = arrays_.copy(std::vector<uint64_t>{1}),
              .fault = first.turn.fault} {
    write_tokens(plan.rule, arrays_.operand(rows_, port_.hidden, token_dtype_ == DType::kFp8));
    write_replies();
  }

  Mirror::Load load() const { return load_; }

  // `seen` is zeros.
  void recast(ExchangeOp& op, uint64_t* seen) const {
    std::visit(
        [&]<class Args>(Args& args) {
          if constexpr (std::is_same_v<Args, AwaitArgs>) {
            args.boxes = inboxes_;
            args.record_bytes = token_record_bytes(token_dtype_, port_.hidden);
          } else if constexpr (std::is_same_v<Args, SettleArgs>) {
            args.port.trays = own_tray_;
            args.routing = routing_;
          } else if constexpr (std::is_same_v<Args, SurveyArgs> || std::is_same_v<Args, CollectArgs> ||
                               std::is_same_v<Args, ReplyArgs>) {
            args.port.inboxes = inboxes_;
            args.port.seen = seen;
            if constexpr (requires { args.held; }) args.held = tables_.held;
          } else {
            return;
          }
          args.turn = turn_of(0);
        },
        op.args);
  }

 private:
  Turn turn_of(int rank) const {
    Turn turn = turn_;
    turn.rank = rank;
    return turn;
  }

  // Rank 0 is last, so that its routing stays.
  void write_tokens(const RoutingRule& rule, const Operand& tokens) {
    const int bytes = token_record_bytes(token_dtype_, port_.hidden);
    std::vector<Box> boxes;
    for (int rank = 0; rank < ranks_; ++rank)
      boxes.push_back({arrays_.zeros<Signal>(1), arrays_.take<std::byte>(static_cast<size_t>(rows_) * bytes),
                       rows_, rank});
    inboxes_ = arrays_.copy(boxes);

    const size_t picks = static_cast<size_t>(rows_) * rule.picks;
    const RouteArgs route = {.rule = rule,
                             .logits = arrays_.matrix(DType::kF32, rows_, rule.experts),
                             .positions = arrays_.zeros<int32_t>(rows_),
                             .picks = arrays_.take<ExpertId>(picks),
                             .weights = arrays_.take<float>(picks)};
    routing_ = {rows_, route.picks, route.weights, tables_.placement};
    ExpertPort port = port_;
    port.sent = arrays_.zeros<int32_t>(1);
    for (int rank = ranks_ - 1; rank >= 0; --rank) {
      arrays_.randomize(route.logits, 2, rows_);
      stream_.route(route);
      port.outboxes = inboxes_ + rank;
      stream_.exchange({DispatchArgs{turn_of(rank), port, routing_, tokens}});
      stream_.exchange({SignalArgs{turn_of(rank), port.outboxes, 1, bytes, port.sent}});
    }
  }

  // Lists what a holder finds in the boxes of the first so many ranks.
  VisitTotals survey(ExpertPort& port, int holder, int homes) {
    std::vector<int32_t> arrived(ranks_);
    std::fill_n(arrived.begin(), homes, rows_);
    port.arrived = arrays_.copy(arrived);
    stream_.fill(port.seen, std::byte{0}, sizeof(uint64_t) * ranks_ * port.rows);
    stream_.exchange({SurveyArgs{turn_of(holder), port, token_dtype_, held_by(holder), rows_}});
    return arrays_.read(port.totals, 1).front();
  }

  const ExpertId* held_by(int holder) const {
    return tables_.held + static_cast<ptrdiff_t>(holder) * port_.slots_per_block;
  }

  void write_replies() {
    own_tray_ = arrays_.copy(std::vector{
        arrays_.zeros<std::byte>(static_cast<size_t>(port_.tray_places()) * port_.reply_bytes())});
    ExpertPort port = port_;
    port.inboxes = inboxes_;
    port.trays = own_tray_;
    const Matrix outputs = arrays_.random(port.dtype, rows_ * port.picks, port.hidden, 0.1F);
    for (int holder = 0; holder < ranks_; ++holder) {
      if (const int picks = survey(port, holder, 1).picks; picks > 0)
        stream_.exchange({ReplyArgs{turn_of(holder), port, {0, picks, picks}, held_by(holder), outputs}});
    }

    const VisitTotals totals = survey(port, 0, ranks_);
    std::set<int> slots;
    for (const Visit& visit : arrays_.read(port.visits, totals.visits)) {
      for (int pick = 0; pick < port.picks; ++pick) {
        if ((visit.picks >> pick & 1) != 0) slots.insert(visit.route.slots[pick]);
      }
    }
    load_ = {totals.picks, static_cast<int>(slots.size())};
  }

  Stream& stream_;
  Arrays arrays_;
  Tables tables_;
  ExpertPort port_;
  int ranks_;
  int rows_;
  DType token_dtype_;
  Turn turn_;
  const Box* inboxes_ = nullptr;
  Routing routing_;
  std::byte* const* own_tray_ = nullptr;
  Mirror::Load load_;
};

}  // namespace

class Mirror::World {
 public:
  World(Backend& backend, const ExchangePlan& plan, int layers, std::span<const ExpertId> placement)
      : backend_(backend),
        stream_(backend.make_stream()),
        arrays_(backend, *stream_),
        plan_(plan),
        seen_each_(static_cast<size_t>(plan.layout.ranks()) *
                   std::max(plan.low_latency_rows, plan.high_throughput_rows)),
        seen_count_(seen_each_ * layers * plan.lanes),
        seen_(arrays_.take<uint64_t>(seen_count_)) {
    std::vector<SlotId> slots;
    std::vector<int32_t> starts = {0};
    for (int expert = 0; expert < plan.rule.experts; ++expert) {
      for (int slot = 0; slot < std::ssize(placement); ++slot) {
        if (placement[slot] == ExpertId{expert}) slots.push_back(SlotId{slot});
      }
      starts.push_back(static_cast<int32_t>(slots.size()));
    }
    tables_ = {{arrays_.copy(slots), arrays_.copy(starts)},
               arrays_.copy(std::vector(placement.begin(), placement.end()))};
  }

  // A row may come only once under a stamp, so each layer of a step has its own record of those that have.
  void begin_step(Stream& stream) const { stream.fill(seen_, std::byte{0}, seen_count_ * sizeof(uint64_t)); }

  void run(Stream& stream, ExchangeOp op) {
    const Turn turn = std::visit([](const auto& args) { return args.turn; }, op.args);
    const int lane = turn.index % 2;
    if (const auto* dispatch = std::get_if<DispatchArgs>(&op.args)) {
      const auto key = std::pair(dispatch->routing.rows, dispatch->port.rows);
      latest_ = lanes_[lane] =
          &scenes_.try_emplace(key, backend_, stream, plan_, tables_, *dispatch).first->second;
    }
    lanes_[lane]->recast(op, seen_ + (turn.layer * plan_.lanes + lane) * seen_each_);
    stream.exchange(op);
  }

  Load load() const { return latest_ != nullptr ? latest_->load() : Load{}; }
  void forget() {
    latest_ = nullptr;
    scenes_.clear();
  }

 private:
  Backend& backend_;
  std::unique_ptr<Stream> stream_;
  Arrays arrays_;
  ExchangePlan plan_;
  size_t seen_each_;
  size_t seen_count_;
  uint64_t* seen_;
  Tables tables_;
  std::map<std::pair<int, int>, Scene> scenes_;  // by the rows, and those that their port has room for
  std::array<const Scene*, 2> lanes_ = {};
  const Scene* latest_ = nullptr;
};

class Mirror::MirroredStream final : public ForwardingStream {
 public:
  MirroredStream(std::unique_ptr<Stream> inner, Mirror& mirror)
      : ForwardingStream(std::move(inner)), mirror_(mirror) {}

  void exchange(const ExchangeOp& op) override { mirror_.world_->run(*inner_, op); }

 private:
  Mirror& mirror_;
};

Mirror::Mirror(std::unique_ptr<Backend> inner) : ForwardingBackend(std::move(inner)) {}
Mirror::~Mirror() = default;

void Mirror::set_up(const ExchangePlan& plan, int layers, std::span<const ExpertId> placement) {
  world_ = std::make_unique<World>(*inner_, plan, layers, placement);
}

void Mirror::begin_step() { world_->begin_step(*stream_); }
void Mirror::forget() { world_->forget(); }
Mirror::Load Mirror::load() const { return world_->load(); }

std::unique_ptr<Stream> Mirror::make_stream() {
  auto stream = std::make_unique<MirroredStream>(inner_->make_stream(), *this);
  stream_ = stream.get();
  return stream;
}

}  // namespace baleen
