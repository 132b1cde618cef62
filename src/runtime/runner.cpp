#include "runtime/runner.h"

#include <algorithm>

#include "exchange/probe.h"
#include "runtime/interrupted.h"
#include "runtime/layers.h"

namespace baleen {
namespace {

using LaneRows = std::array<int, kMaxLanes>;

template <class T>
T* as(const Buffer& buffer) {
  return reinterpret_cast<T*>(buffer.get());
}

// The first lane also takes the steps that are not split.
LaneRows lane_capacities(const StepPlan& plan) {
  return {plan.limits.rows, plan.exchange.lanes > 1 ? ceil_div(plan.limits.rows, 2) : 0};
}

// With any padding.
LaneRows rows_on_device(const StepShape& shape, const StepInput& input) {
  if (shape.graph) return {shape.lane_rows(shape.rows, 0), shape.lane_rows(shape.rows, 1)};
  return {input.lanes[0].rows(), input.lanes[1].rows()};
}

size_t step_bytes(const StepPlan& plan) {
  return StepBuffer(nullptr, lane_capacities(plan)).bytes_before_pages;
}
size_t bias_capacity(const StepPlan& plan) { return Runner::kBiasesPerDraw * plan.max_running; }

std::vector<std::unique_ptr<Activations>> make_activations(Arena& arena, const Model& model,
                                                           const StepPlan& plan) {
  std::vector<std::unique_ptr<Activations>> lanes;
  for (int lane = 0; lane < plan.exchange.lanes; ++lane) {
    const int rows = lane_capacities(plan)[lane];
    lanes.push_back(model.make_activations(
        arena, {rows, std::min(rows, plan.limits.generated_rows), std::min(rows, plan.limits.segments)},
        std::min(rows, plan.logit_rows), lane == 0 ? nullptr : lanes[0].get()));
  }
  return lanes;
}

}  // namespace

void LaunchedStep::wait() const {
  done->wait();
  if (fault != nullptr) check(*fault);
}

Runner::Workspace::Workspace(Arena& arena, const Backend& backend, const Model& model, const StepPlan& plan)
    : activations(make_activations(arena, model, plan)),
      logits(arena.matrix(DType::kF32, plan.logit_rows, model.vocabulary())),
      sample_scratch(arena.bytes(backend.sample_scratch_bytes(model.vocabulary(), plan.logit_rows))),
      biases(arena.take<TokenBias>(bias_capacity(plan))),
      penalty_counts(arena.take<uint32_t>(static_cast<size_t>(plan.max_running) * model.vocabulary())),
      latest_tokens(arena.take<TokenId>(plan.max_running)),
      outcomes(arena.take<SampleOutcome>(plan.limits.rows)),
      step(arena.take<std::byte>(step_bytes(plan))) {}

Footprint Runner::measure(const Backend& backend, const Model& model, const StepPlan& plan) {
  Arena arena;
  const Workspace workspace(arena, backend, model, plan);
  Footprint footprint{.workspace_bytes = arena.used_bytes(),
                      .page_table_bytes = sizeof(PageId) * plan.max_running *
                                          ceil_div<size_t>(plan.max_context, plan.page_size)};
  for (const LayerCache& layer : model.layers()) footprint.cache_bytes_per_token += layer.bytes_per_token;
  if (plan.layout().ranks() == 1) return footprint;

  // The probe borrows the workspace before any step needs it.
  footprint.workspace_bytes = std::max(footprint.workspace_bytes, probe_bytes(backend, plan.exchange));
  const Exchange::Bytes exchange = Exchange::measure(plan.exchange);
  footprint.exchange_bytes = exchange.device;
  footprint.exchange_host_bytes = exchange.host;
  return footprint;
}

Runner::Runner(Backend& backend, const Model& model, const Plan& plan, int rank)
    : model_(model),
      plan_(plan.steps),
      rank_(rank),
      workspace_bytes_(plan.footprint.workspace_bytes),
      memory_(backend.allocate(workspace_bytes_ + plan.footprint.page_table_bytes)),
      history_(backend.allocate_host(model.vocabulary() * sizeof(uint32_t))),
      stream_(backend.make_stream()) {
  Arena arena(memory_.get());
  workspace_ = std::make_unique<Workspace>(arena, backend, model, plan_);
  require(arena.used_bytes() <= workspace_bytes_, "the workspace takes {} bytes, and {} were planned",
          arena.used_bytes(), workspace_bytes_);

  const std::vector<LayerCache> layers = model.layers();
  pool_ = backend.allocate(plan.cache_bytes() + layers.size() * Arena::kAlignment);
  Arena pool(pool_.get());
  for (const LayerCache& layer : layers) {
    caches_.push_back({pool.take<std::byte>(layer.bytes_per_token * plan.cache_tokens()), plan_.page_size,
                       plan.page_count, plan_.cache_dtype == DType::kFp8});
  }
  for (Staging& staging : staging_) {
    staging = {backend.allocate_host(step_bytes(plan_) + plan.footprint.page_table_bytes),
               backend.allocate_host(bias_capacity(plan_) * sizeof(TokenBias)),
               backend.allocate_host(plan_.limits.rows * sizeof(SampleOutcome))};
  }
  if (plan_.layout().ranks() > 1)
    exchange_ = std::make_unique<Exchange>(backend, *stream_, plan_.exchange, rank);
}

void Runner::probe_exchange() { probe(*exchange_, {memory_.get(), workspace_bytes_}); }

void Runner::rehearse(const StepShape& shape) {
  upload(staging_[0], shape, {});
  if (exchange_) exchange_->begin_step();
  enqueue_pass(shape, {});
  end_step().wait();
}

void Runner::capture(const StepShape& shape) {
  graphs_[shape] = stream_->capture([&] { enqueue_pass(shape, {}); });
}

LaunchedStep Runner::launch(const StepShape& shape, const StepInput& input, const LayerObserver& observer) {
  const Staging& staging = staging_[launches_++ % staging_.size()];
  for (const History& history : input.histories) count_history(history);
  upload(staging, shape, input);
  if (exchange_) exchange_->begin_step();
  if (shape.graph) {
    const auto graph = graphs_.find(shape);
    require(graph != graphs_.end(), "no {}split graph of {} rows was captured", shape.split ? "" : "un",
            shape.rows);
    stream_->replay(*graph->second);
  } else {
    enqueue_pass(shape, input, observer);
  }

  SampleOutcome* const outcomes = as<SampleOutcome>(staging.outcomes);
  const LaneRows rows = rows_on_device(shape, input);
  size_t samples = 0;
  for (int lane = 0, first = 0; lane < shape.lanes(); first += rows[lane++]) {
    const size_t count = input.lanes[lane].samples.size();
    if (count > 0)
      stream_->download(outcomes + samples, workspace_->outcomes + first, count * sizeof(SampleOutcome));
    samples += count;
  }
  LaunchedStep launched = end_step();
  launched.outcomes = {outcomes, samples};
  return launched;
}

LaunchedStep Runner::end_step() {
  const Fault* fault = exchange_ ? exchange_->end_step() : nullptr;
  return {.done = stream_->record(), .fault = fault};
}

void Runner::count_history(const History& history) {
  if (history_sent_) history_sent_->wait();
  const std::span counts(as<uint32_t>(history_), model_.vocabulary());
  const std::span tokens(history.tokens);
  std::ranges::fill(counts, 0);
  for (const TokenId token : tokens.first(history.prompt_length)) counts[token] = kInPrompt;
  for (const TokenId token : tokens.subspan(history.prompt_length)) ++counts[token];
  stream_->upload(workspace_->penalty_counts + static_cast<size_t>(history.seat) * counts.size(),
                  counts.data(), counts.size_bytes());
  history_sent_ = stream_->record();
}

void Runner::upload(const Staging& staging, const StepShape& shape, const StepInput& input) {
  const size_t bytes = StepBuffer(staging.step.get(), rows_on_device(shape, input)).fill(input);
  if (bytes > 0) stream_->upload(workspace_->step, staging.step.get(), bytes);
  if (input.biases.empty()) return;
  std::ranges::copy(input.biases, as<TokenBias>(staging.biases));
  stream_->upload(workspace_->biases, staging.biases.get(), input.biases.size() * sizeof(TokenBias));
}

// The pass of a graph's shape reads nothing of `input`, and so serves every step of that shape.
void Runner::enqueue_pass(const StepShape& shape, const StepInput& input, const LayerObserver& observer) {
  const Workspace& w = *workspace_;
  const StepBuffer step(w.step, rows_on_device(shape, input));
  std::array<std::optional<Lane>, kMaxLanes> lanes;
  std::vector<MicroBatch> batches;
  for (int i = 0; i < shape.lanes(); ++i) {
    const StepBuffer::Arrays& arrays = step.lanes[i];
    if (exchange_) {
      lanes[i].emplace(exchange_->lane(i, shape.exchange.value_or(ExchangeMode::kLowLatency),
                                       shape.lane_rows(shape.rows, i)));
    }
    batches.push_back({.rows = arrays.rows,
                       .tokens = arrays.tokens,
                       .latest_tokens = w.latest_tokens,
                       .layout = {shape.graph ? arrays.rows : input.lanes[i].generated_rows, arrays.positions,
                                  arrays.first_pages, step.pages, arrays.segments, input.lanes[i].segments},
                       .caches = caches_,
                       .activations = w.activations[i].get(),
                       .lane = lanes[i] ? &*lanes[i] : nullptr});
  }

  enqueue_layers(*stream_, model_, batches, [&](int lane, int layer) {
    // Where calls run at once, the rest of a step that nobody wants could take minutes.
    if (interrupted_) throw Interrupted();
    if (observer) observer(lane, layer, digest_rows(*stream_, model_.hidden_state(batches[lane])));
  });

  for (int i = 0, first = 0; i < shape.lanes(); first += batches[i++].rows) {
    const LaneInput& lane = input.lanes[i];
    enqueue_samples(batches[i], step.lanes[i],
                    shape.graph ? batches[i].rows : static_cast<int>(lane.samples.size()),
                    shape.graph || lane.plain_decode(), w.outcomes + first);
  }
}

void Runner::enqueue_samples(const MicroBatch& batch, const StepBuffer::Arrays& arrays, int samples,
                             bool every_row_sampled, SampleOutcome* outcomes) {
  const Workspace& w = *workspace_;
  for (int first = 0; first < samples; first += plan_.logit_rows) {
    const Matrix logits = w.logits.slice_rows(0, std::min(plan_.logit_rows, samples - first));
    model_.logits(*stream_, batch, every_row_sampled && first == 0 ? nullptr : arrays.sample_sources + first,
                  logits);
    stream_->sample({.logits = logits,
                     .logit_scale = model_.logit_scale(),
                     .rows = arrays.samples + first,
                     .biases = w.biases,
                     .penalty_counts = w.penalty_counts,
                     .latest_tokens = w.latest_tokens,
                     .outcomes = outcomes + first,
                     .scratch = w.sample_scratch});
  }
}

std::vector<std::vector<ExpertId>> Runner::read_picks(const StepShape& shape, const StepInput& input) {
  LaneRows rows = rows_on_device(shape, input);
  for (int lane = 0; lane < kMaxLanes; ++lane) {
    const Range own = plan_.layout().own_rows(rank_, rows[lane]);
    rows[lane] = std::clamp(input.lanes[lane].rows() - own.first, 0, own.count);
  }
  std::vector<std::vector<ExpertId>> layers;
  for (int layer = 0; layer < std::ssize(caches_); ++layer) {
    const size_t per_row = model_.picks(*workspace_->activations[0], layer).per_row;
    if (per_row == 0) continue;
    ExpertId* out = layers.emplace_back((rows[0] + rows[1]) * per_row).data();
    for (int lane = 0; lane < shape.lanes(); out += rows[lane++] * per_row) {
      if (rows[lane] == 0) continue;
      stream_->download(out, model_.picks(*workspace_->activations[lane], layer).ids,
                        rows[lane] * per_row * sizeof(ExpertId));
    }
  }
  stream_->synchronize();
  return layers;
}

void Runner::interrupt() {
  interrupted_ = true;
  if (exchange_) exchange_->stop();
}

void Runner::drain() { end_step().wait(); }

}  // namespace baleen
