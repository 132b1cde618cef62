#include "engine/rank.h"

#include "runtime/interrupted.h"

namespace baleen {

Rank::Rank(Crew& crew, int rank) : crew_(crew), rank_(rank), local_(rank - crew.ranks.first) {}

// A kernel that awaits another rank spins, and loading, allocating or instantiating a graph may wait for
// every kernel on the device. So barriers keep the phases that await apart from those that do not.
void Rank::start(const ModelConfig& config, const WeightStore& weights,
                 const WeightLoader::Progress& progress) {
  load(config, weights, progress);
  crew_.everyone.barrier(rank_);  // without a deadline, as reading weights has none
  if (runner_->exchange() != nullptr) {
    connect();
    meet();
    keep_ferry_awake();
    runner_->probe_exchange();
  }
  for (const StepShape& shape : graph_shapes(crew_.plan.steps, crew_.node.unsplit_graphs)) {
    meet();
    runner_->rehearse(shape);
    meet();
    try {
      runner_->capture(shape);
    } catch (const Interrupted&) {
      throw;
    } catch (const Error& error) {
      fail("capturing the {}graph of {} rows failed: {}; --enforce-eager runs without graphs",
           shape.split ? "split " : "", shape.rows, error.what());
    }
  }
  meet();
  ferry_watch_.reset();
}

void Rank::load(const ModelConfig& config, const WeightStore& weights,
                const WeightLoader::Progress& progress) {
  Backend& backend = *crew_.node.backends[local_];
  const StepPlan& steps = crew_.plan.steps;
  const Share share(std::make_shared<ModelDescription>(describe_model(config, weights)), steps.layout(),
                    rank_, steps.experts.redundant);
  const size_t bytes = share.weight_bytes(backend).total();
  require(bytes <= crew_.plan.weights_bytes(), "the weights take {} bytes, and {} were planned", bytes,
          crew_.plan.weights_bytes());
  model_ = load_model(backend, weights, share, steps, crew_.plan.placement, [&](size_t loaded_bytes) {
    if (interrupted_) throw Interrupted();
    if (progress && local_ == 0) progress(loaded_bytes);
  });
  // An interruption that comes too early to see the runner ends the barrier that follows.
  ready_runner_ = &runner_.emplace(backend, *model_, crew_.plan);
  crew_.exchanges[local_] = runner_->exchange();
  if (crew_.wharf) crew_.wharf->attach(backend, share, runner_->caches());
  if (crew_.steward) upkeep_.emplace(backend, crew_.plan, *model_, *runner_, *crew_.steward);
}

void Rank::connect() {
  runner_->exchange()->connect(crew_.exchanges);
  meet();
  if (local_ != 0 || crew_.layout().nodes == 1) return;
  std::vector<Convoy> convoys;
  for (int local = 0; local < crew_.ranks.count; ++local)
    std::ranges::move(crew_.exchanges[local]->convoys(crew_.links[local]), std::back_inserter(convoys));
  crew_.ferry =
      start_ferry(*crew_.node.network, std::move(convoys), crew_.on_failure(), crew_.node.inspector);
}

void Rank::meet() {
  crew_.watch.begin_turn(rank_, 0);
  crew_.everyone.barrier(rank_);
}

void Rank::keep_ferry_awake() {
  if (crew_.ferry && !ferry_watch_) ferry_watch_ = crew_.ferry->keep_watch();
}

void Rank::begin_turn() { crew_.watch.begin_turn(rank_, current_ ? steps_ : steps_ + 1); }

void Rank::follow() {
  for (bool stop = false; !stop;) {
    poll();
    if (!in_flight()) crew_.watch.rest(rank_);
    const std::shared_ptr<const Order> order = crew_.switchboard.take_order(rank_);
    begin_turn();
    stop = order->agreement.stop;
    carry_out(order);
  }
}

void Rank::carry_out(const std::shared_ptr<const Order>& order, Completion completion) {
  const Agreement agreement = order->agreement;
  // Such a launch lasts as long as its step, and the tokens before it should not wait for that.
  if (agreement.shape.exchange == ExchangeMode::kHighThroughput) complete();
  if (upkeep_) upkeep_->before(*order);
  std::optional<Flight> next;
  if (agreement.shape.rows > 0) next = launch(order, std::move(completion));
  complete();
  current_ = std::move(next);
  if (agreement.observed() || !crew_.plan.steps.overlap) complete();
  if (upkeep_) upkeep_->after(*order);
  if (!current_) ferry_watch_.reset();
}

bool Rank::poll() {
  if (!current_ || !current_->launched.done->reached()) return false;
  complete();
  return true;
}

Rank::Flight Rank::launch(std::shared_ptr<const Order> order, Completion completion) {
  Flight flight{std::move(order), std::move(completion)};
  const Agreement& agreement = flight.order->agreement;
  const StepInput& input = flight.order->input;
  LayerObserver trace;
  if (agreement.trace_layers) {
    trace = [&](int lane, int layer, std::span<const uint64_t> digests) {
      const LaneInput& rows = input.lanes[lane];
      for (int row = 0; row < rows.rows(); ++row) {
        if (rows.positions[row] >= 0)
          flight.digests.push_back({rows.requests[row], rows.positions[row], layer, rank_, digests[row]});
      }
    };
  }
  ++steps_;
  keep_ferry_awake();
  flight.launched = runner_->launch(agreement.shape, input, trace);
  return flight;
}

void Rank::complete() {
  if (!current_) return;
  const Flight flight = *std::exchange(current_, std::nullopt);
  flight.launched.wait();
  observe(flight);
  if (flight.completion) flight.completion(flight.launched);
}

void Rank::observe(const Flight& flight) {
  const auto& [agreement, input] = *flight.order;
  if (agreement.report_routing && rank_ == 0) {
    RoutingReport report{.picks = runner_->read_picks(agreement.shape, input)};
    for (const LaneInput& lane : input.lanes) {
      report.prompt_rows += lane.rows() - lane.generated_rows;
      report.generated_rows += lane.generated_rows - static_cast<int>(std::ranges::count(lane.positions, -1));
    }
    crew_.front_end.report_routing(report);
  }
  if (agreement.trace_layers) {
    const std::vector<RowDigest> digests = crew_.everyone.gather<RowDigest>(rank_, flight.digests);
    if (rank_ == 0) crew_.front_end.report_layers(digests);
  }
  // No group's updates overtake the observers.
  if (agreement.observed()) crew_.everyone.barrier(rank_);
}

void Rank::interrupt() {
  interrupted_ = true;
  if (Runner* runner = ready_runner_) runner->interrupt();
}

void Rank::drain() {
  ferry_watch_.reset();
  if (runner_) runner_->drain();
}

}  // namespace baleen
