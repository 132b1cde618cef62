#include "runtime/runner.h"

#include <algorithm>

#include "exchange/probe.h"
#include "ops/step_listener.h"
#include "runtime/interrupted.h"
#include "runtime/layers.h"

namespace baleen {
namespace {

using LaneRows = std::array<int, kMaxLanes>;

// The first lane also takes the steps that are not split.
LaneRows lane_capacities(const StepPlan& plan) {
  return {plan.limits.rows, plan.exchange.lanes > 1 ? ceil_div(plan.limits.rows, 2) : 0};
}

// With any padding, which an FFN rank does without.
StepSize size_on_device(const StepPlan& plan, const StepShape& shape, const StepInput& input) {
  StepSize size{
      {input.lanes[0].rows(), input.lanes[1].rows()}, input.drafting.rows(), plan.pools(), plan.drafts > 0};
  if (shape.graph && plan.attends()) {
    size.rows = {shape.lane_rows(shape.rows, 0), shape.lane_rows(shape.rows, 1)};
    size.draws = size.drafts ? shape.rows / (1 + plan.drafts) : 0;
  }
  return size;
}

size_t step_bytes(const StepPlan& plan) {
  const bool drafts = plan.drafts > 0;
  return StepBuffer(nullptr, {lane_capacities(plan), drafts ? plan.max_running : 0, plan.pools(), drafts})
      .bytes_before_pages;
}

std::vector<Activations> make_activations(Arena& arena, const Sizing& sizing, const Share& share,
                                          const StepPlan& plan) {
  std::vector<Activations> lanes;
  for (int lane = 0; lane < plan.exchange.lanes; ++lane)
    lanes.push_back(
        {arena, sizing, share, plan, lane_capacities(plan)[lane], lane == 0 ? nullptr : lanes.data()});
  return lanes;
}

std::string describe_step(const StepShape& shape, const StepInput& input) {
  const bool prompts = std::ranges::any_of(
      input.lanes, [](const LaneInput& lane) { return lane.generated_rows < lane.rows(); });
  return fmt::format("{} of {} row{}", prompts ? "prefill" : "decode", shape.rows,
                     shape.rows == 1 ? "" : "s");
}

}  // namespace

void LaunchedStep::wait() const {
  done->wait();
  if (fault != nullptr) check(*fault);
}

Runner::Workspace::Workspace(Arena& arena, const Sizing& sizing, const Share& share, const StepPlan& plan)
    : activations(make_activations(arena, sizing, share, plan)),
      sampler(arena, sizing, share.config(), plan),
      drafter(plan.drafts > 0
                  ? std::make_optional<Drafter::Memory>(arena, sizing, share, plan, activations.front())
                  : std::nullopt),
      outcomes(arena.take<SampleOutcome>(plan.limits.rows)),
      step(arena.take<std::byte>(step_bytes(plan))) {}

Runner::HostMemory::HostMemory(Arena& arena, const ModelConfig& config, const StepPlan& plan,
                               size_t page_table_bytes)
    : history(arena.take<uint32_t>(config.vocabulary)) {
  const size_t states = plan.state_bytes() * plan.max_running;
  for (Staging& each : staging) {
    each = {arena.take<std::byte>(step_bytes(plan) + page_table_bytes),
            arena.take<TokenBias>(Sampler::bias_capacity(plan)),
            arena.take<uint32_t>(Sampler::mask_capacity(plan)),
            arena.take<SampleOutcome>(plan.limits.rows),
            arena.take<std::byte>(plan.hand_off.takes ? states : 0),
            arena.take<std::byte>(plan.hand_off.gives ? states : 0)};
  }
}

size_t Runner::workspace_bytes(const Sizing& sizing, const Share& share, const StepPlan& plan) {
  Arena arena;
  const Workspace workspace(arena, sizing, share, plan);
  // The probe borrows the workspace before any step needs it.
  const size_t probe = plan.layout().ranks() > 1 ? probe_bytes(sizing, plan.exchange) : 0;
  return std::max(arena.used_bytes(), round_up(probe, Arena::kAlignment));
}

size_t Runner::staging_bytes(const ModelConfig& config, const StepPlan& plan) {
  Arena arena;
  const HostMemory memory(arena, config, plan, 0);
  return arena.used_bytes();
}

Runner::Runner(Backend& backend, const Model& model, const Plan& plan)
    : model_(model),
      plan_(plan.steps),
      workspace_bytes_(plan.footprint.workspace_bytes),
      memory_(backend.allocate(workspace_bytes_ + plan.page_table_bytes())),
      pool_(backend.allocate(plan.cache_bytes())),
      host_memory_(backend.allocate_host(plan.staging_bytes())),
      stream_(backend.make_stream()) {
  const Share& share = model.share();
  const auto hold_to_plan = [](const char* what, const Arena& arena, size_t planned) {
    require(arena.used_bytes() <= planned, "{} takes {} bytes, and {} were planned", what, arena.used_bytes(),
            planned);
  };
  Arena arena(memory_.get());
  workspace_ = std::make_unique<Workspace>(arena, backend, share, plan_);
  hold_to_plan("the workspace", arena, workspace_bytes_);

  Arena pool(pool_.get());
  for (size_t i = 0; plan_.attends() && i < share.model().caches.size(); ++i) {
    const CacheSpec& spec = share.model().caches[i];
    PagedCache& cache = caches_.emplace_back(plan_.paged(spec, plan.page_count));
    cache.data = pool.take<std::byte>(plan_.page_bytes(share, spec) * cache.page_count);
  }
  hold_to_plan("the KV pool", pool, plan.cache_bytes());

  Arena host(host_memory_.get());
  host_ = std::make_unique<HostMemory>(host, share.config(), plan_, plan.page_table_bytes());
  hold_to_plan("staging", host, plan.staging_bytes());
  if (plan_.layout().ranks() > 1)
    exchange_ = std::make_unique<Exchange>(backend, *stream_, plan_.exchange, share.rank());
  clear_tokens();
}

void Runner::probe_exchange() {
  probe(*exchange_, {memory_.get(), workspace_bytes_});
  clear_tokens();
}

// A draft that was never drawn is read all the same, and must be some token.
void Runner::clear_tokens() {
  if (const size_t slots = Sampler::token_slots(plan_); slots > 0)
    stream_->fill(workspace_->sampler.latest_tokens, std::byte{0}, slots * sizeof(TokenId));
  stream_->synchronize();
}

void Runner::rehearse(const StepShape& shape) {
  upload(host_->staging[0], shape, {});
  if (exchange_) exchange_->begin_step();
  enqueue_pass(shape, {});
  end_step().wait();
}

void Runner::capture(const StepShape& shape) {
  graphs_[shape] = stream_->capture([&] { enqueue_pass(shape, {}); });
}

LaunchedStep Runner::launch(const StepShape& shape, const StepInput& input, const LayerObserver& observer) {
  const Staging& staging = host_->staging[launches_++ % host_->staging.size()];
  auto* const listener = dynamic_cast<StepListener*>(stream_.get());
  if (listener != nullptr) listener->begin_step(describe_step(shape, input));
  for (const History& history : input.histories) count_history(history);
  upload(staging, shape, input);
  if (exchange_) exchange_->begin_step();
  if (shape.graph) {
    const auto graph = graphs_.find(shape);
    require(graph != graphs_.end(), "no {}split graph of {} rows was captured", shape.split ? "" : "un",
            shape.rows);
    stream_->replay(*graph->second);
  } else {
    enqueue_pass(shape, input, observer, staging.kept_states);
  }

  SampleOutcome* const outcomes = staging.outcomes;
  const LaneRows rows = size_on_device(plan_, shape, input).rows;
  size_t samples = 0;
  for (int lane = 0, first = 0; lane < shape.lanes(); first += rows[lane++]) {
    const size_t count = input.lanes[lane].samples.size();
    if (count > 0)
      stream_->download(outcomes + samples, workspace_->outcomes + first, count * sizeof(SampleOutcome));
    samples += count;
  }
  if (listener != nullptr) listener->end_step();
  LaunchedStep launched = end_step();
  launched.outcomes = {outcomes, samples};
  launched.kept_states = {staging.kept_states, plan_.state_bytes() * (input.lanes[0].kept_rows.size() +
                                                                      input.lanes[1].kept_rows.size())};
  return launched;
}

LaunchedStep Runner::end_step() {
  const Fault* fault = exchange_ ? exchange_->end_step() : nullptr;
  return {.done = stream_->record(), .fault = fault};
}

void Runner::count_history(const History& history) {
  if (history_sent_) history_sent_->wait();
  const std::span counts(host_->history, model_.share().config().vocabulary);
  const std::span tokens(history.tokens);
  std::ranges::fill(counts, 0);
  for (const TokenId token : tokens.first(history.prompt_length)) counts[token] = kInPrompt;
  for (const TokenId token : tokens.subspan(history.prompt_length)) ++counts[token];
  stream_->upload(workspace_->sampler.penalty_counts + static_cast<size_t>(history.seat) * counts.size(),
                  counts.data(), counts.size_bytes());
  history_sent_ = stream_->record();
}

void Runner::upload(const Staging& staging, const StepShape& shape, const StepInput& input) {
  const StepBuffer step(staging.step, size_on_device(plan_, shape, input));
  const size_t bytes = step.fill(input);
  give_states(staging, step, input);
  if (bytes > 0) stream_->upload(workspace_->step, staging.step, bytes);
  const auto send = [&](const auto& values, auto* host, auto* device) {
    std::ranges::copy(values, host);
    if (!values.empty()) stream_->upload(device, host, std::span(values).size_bytes());
  };
  send(input.biases, staging.biases, workspace_->sampler.biases);
  send(input.masks, staging.masks, workspace_->sampler.masks);
}

// They go past the rows that a pass writes, and the samples are pointed there.
void Runner::give_states(const Staging& staging, const StepBuffer& step, const StepInput& input) {
  std::byte* host = staging.given_states;
  for (int lane = 0; lane < kMaxLanes; ++lane) {
    const std::vector<std::byte>& states = input.lanes[lane].given_states;
    if (states.empty()) continue;
    const int first = lane_capacities(plan_)[lane];
    for (int32_t& source : std::span(step.lanes[lane].sample_sources, input.lanes[lane].samples.size())) {
      if (source < 0) source = first + ~source;
    }
    std::ranges::copy(states, host);
    stream_->upload(workspace_->activations[lane].final_states.slice_rows(first, 1).data, host,
                    states.size());
    host += states.size();
  }
}

void Runner::keep_states(const StepInput& input, std::byte* host) {
  if (!plan_.layout().leads(model_.share().rank())) return;
  for (int lane = 0; lane < kMaxLanes; ++lane) {
    for (const int32_t row : input.lanes[lane].kept_rows) {
      stream_->download(host, workspace_->activations[lane].final_states.slice_rows(row, 1).data,
                        plan_.state_bytes());
      host += plan_.state_bytes();
    }
  }
}

// The pass of a graph's shape reads nothing of `input`, and so serves every step of that shape.
void Runner::enqueue_pass(const StepShape& shape, const StepInput& input, const LayerObserver& observer,
                          std::byte* kept_states) {
  const Workspace& w = *workspace_;
  const StepBuffer step(w.step, size_on_device(plan_, shape, input));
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
                       .latest_tokens = w.sampler.latest_tokens,
                       .layouts = step.layouts(arrays, input.lanes[i]),
                       .caches = caches_,
                       .activations = &w.activations[i],
                       .lane = lanes[i] ? &*lanes[i] : nullptr});
  }

  std::optional<Drafter> drafter;
  if (w.drafter) drafter.emplace(*stream_, model_, w.sampler, *w.drafter, step, w.outcomes).place_rows();
  enqueue_layers(*stream_, model_, batches, {0, model_.share().config().layers}, [&](int lane, int layer) {
    // Where calls run at once, the rest of a step that nobody wants could take minutes.
    if (interrupted_) throw Interrupted();
    if (observer) observer(lane, layer, digest_rows(*stream_, model_.hidden_state(batches[lane])));
  });

  for (int i = 0, first = 0; i < shape.lanes(); first += batches[i++].rows) {
    const LaneInput& lane = input.lanes[i];
    const Sampler::Job job{batches[i], shape.graph ? batches[i].rows : static_cast<int>(lane.samples.size()),
                           step.lanes[i].sample_sources,
                           !plan_.hand_off.takes && (shape.graph || lane.plain_decode())};
    const bool scores = std::ranges::count(lane.samples, SampleRow::Kind::kScore, &SampleRow::kind) > 0;
    w.sampler.for_each_slice(*stream_, model_, job, [&](Range slice) {
      if (!drafter || scores) w.sampler.sample(*stream_, slice, step.lanes[i].samples, w.outcomes + first);
      if (drafter) drafter->draw(i, slice);
    });
  }
  keep_states(input, kept_states);
  if (drafter) drafter->draft(batches, shape.rows);
}

Range Runner::own_rows(const StepShape& shape, const StepInput& input, int lane) const {
  const Range own =
      plan_.layout().own_rows(model_.share().rank(), size_on_device(plan_, shape, input).rows[lane]);
  return {own.first, std::clamp(input.lanes[lane].rows() - own.first, 0, own.count)};
}

std::vector<TallyArgs> Runner::picks_on_device(const StepShape& shape, const StepInput& input) const {
  const Range layers = plan_.experts.layers;
  std::vector<TallyArgs> lanes;
  for (int lane = 0; lane < shape.lanes() && layers.count > 0; ++lane) {
    const Picks first = model_.picks(workspace_->activations[lane], layers.first);
    const Picks last = model_.picks(workspace_->activations[lane], layers.end() - 1);
    lanes.push_back(
        {.layers = layers.count,
         .rows = own_rows(shape, input, lane).count,
         .picks_per_row = first.per_row,
         .picks = first.ids,
         .picks_stride = static_cast<size_t>(last.ids - first.ids) / std::max(layers.count - 1, 1),
         .rank = model_.share().rank(),
         .step = exchange_ ? exchange_->step() : nullptr});
  }
  return lanes;
}

std::vector<TokenId> Runner::read_tokens(const StepShape& shape, const StepInput& input) {
  std::vector<TokenId> latest(plan_.max_running);
  stream_->download(latest.data(), workspace_->sampler.latest_tokens, latest.size() * sizeof(TokenId));
  stream_->synchronize();
  std::vector<TokenId> tokens;
  for (int lane = 0; lane < shape.lanes(); ++lane) {
    const Range own = own_rows(shape, input, lane);
    for (int row = own.first; row < own.end(); ++row) {
      if (input.lanes[lane].positions[row] < 0) continue;
      const TokenId token = input.lanes[lane].tokens[row];
      tokens.push_back(token < 0 ? latest[~token] : token);
    }
  }
  return tokens;
}

std::vector<std::vector<ExpertId>> Runner::read_picks(const StepShape& shape, const StepInput& input) {
  const std::vector<TallyArgs> lanes = picks_on_device(shape, input);
  size_t total = 0;
  for (const TallyArgs& lane : lanes) total += static_cast<size_t>(lane.rows) * lane.picks_per_row;
  std::vector layers(plan_.experts.layers.count, std::vector<ExpertId>(total));
  for (size_t layer = 0; layer < layers.size(); ++layer) {
    ExpertId* out = layers[layer].data();
    for (const TallyArgs& lane : lanes) {
      const size_t count = static_cast<size_t>(lane.rows) * lane.picks_per_row;
      if (count > 0) stream_->download(out, lane.picks + layer * lane.picks_stride, count * sizeof(ExpertId));
      out += count;
    }
  }
  stream_->synchronize();
  for (std::vector<ExpertId>& picks : layers) std::erase(picks, ExpertId::kNone);
  return layers;
}

void Runner::interrupt() {
  interrupted_ = true;
  if (exchange_) exchange_->stop();
}

void Runner::drain() { end_step().wait(); }

}  // namespace baleen
