#include "runtime/runner.h"

#include <algorithm>

#include "core/error.h"

namespace baleen {
namespace {

template <class T>
T* as(const Buffer& buffer) {
  return reinterpret_cast<T*>(buffer.get());
}

size_t step_bytes(const StepPlan& plan) { return StepBuffer(nullptr, plan.limits.rows).bytes_before_pages; }
size_t bias_capacity(const StepPlan& plan) { return Runner::kBiasesPerDraw * plan.max_running; }

}  // namespace

Runner::Workspace::Workspace(Arena& arena, const Backend& backend, const Model& model, const StepPlan& plan)
    : activations(model.make_activations(arena, plan.limits, plan.logit_rows, nullptr)),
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
  return footprint;
}

Runner::Runner(Backend& backend, const Model& model, const Plan& plan)
    : model_(model),
      plan_(plan.steps),
      memory_(backend.allocate(plan.footprint.workspace_bytes + plan.footprint.page_table_bytes)),
      history_(backend.allocate_host(model.vocabulary() * sizeof(uint32_t))),
      stream_(backend.make_stream()) {
  Arena arena(memory_.get());
  workspace_ = std::make_unique<Workspace>(arena, backend, model, plan_);
  require(arena.used_bytes() == plan.footprint.workspace_bytes,
          "the workspace takes {} bytes, and {} were planned", arena.used_bytes(),
          plan.footprint.workspace_bytes);

  const std::vector<LayerCache> layers = model.layers();
  pool_ = backend.allocate(plan.cache_bytes() + layers.size() * Arena::kAlignment);
  Arena pool(pool_.get());
  for (const LayerCache& layer : layers) {
    caches_.push_back({pool.take<std::byte>(layer.bytes_per_token * plan.cache_tokens()), plan_.page_size,
                       plan.page_count});
  }
  for (Staging& staging : staging_) {
    staging = {backend.allocate_host(step_bytes(plan_) + plan.footprint.page_table_bytes),
               backend.allocate_host(bias_capacity(plan_) * sizeof(TokenBias)),
               backend.allocate_host(plan_.limits.rows * sizeof(SampleOutcome))};
  }
  capture_graphs();
}

Runner::~Runner() {
  try {
    stream_->synchronize();
  } catch (const Error&) {
    // The device has already failed, and whoever launched the step has been told.
  }
}

// Each size first runs as padding, outside capture, so that its kernels are loaded and any fault stops
// start-up.
void Runner::capture_graphs() {
  for (const int rows : plan_.graph_sizes) {
    const StepBuffer step(workspace_->step, rows);
    stream_->upload(workspace_->step, staging_[0].step.get(),
                    StepBuffer(staging_[0].step.get(), rows).fill({}));
    const auto pass = [&] { enqueue_pass(step, rows, {}, rows, true); };
    pass();
    stream_->synchronize();
    graphs_[rows] = stream_->capture(pass);
  }
}

void Runner::count_history(SeatId seat, std::span<const TokenId> prompt, std::span<const TokenId> output) {
  if (history_sent_) history_sent_->wait();
  const std::span counts(as<uint32_t>(history_), model_.vocabulary());
  std::ranges::fill(counts, 0);
  for (const TokenId token : prompt) counts[token] = kInPrompt;
  for (const TokenId token : output) ++counts[token];
  stream_->upload(workspace_->penalty_counts + static_cast<size_t>(seat) * counts.size(), counts.data(),
                  counts.size_bytes());
  history_sent_ = stream_->record();
}

LaunchedStep Runner::launch(const StepInput& input) {
  const Staging& staging = staging_[launches_++ % staging_.size()];
  const auto graph = input.plain_decode() ? graphs_.lower_bound(input.rows()) : graphs_.end();
  const int rows = graph == graphs_.end() ? input.rows() : graph->first;
  const auto samples = static_cast<int>(input.samples.size());

  stream_->upload(workspace_->step, staging.step.get(), StepBuffer(staging.step.get(), rows).fill(input));
  if (!input.biases.empty()) {
    std::ranges::copy(input.biases, as<TokenBias>(staging.biases));
    stream_->upload(workspace_->biases, staging.biases.get(), input.biases.size() * sizeof(TokenBias));
  }
  if (graph == graphs_.end()) {
    enqueue_pass(StepBuffer(workspace_->step, rows), input.generated_rows, input.segments, samples,
                 input.plain_decode());
  } else {
    stream_->replay(*graph->second);
  }
  if (samples > 0)
    stream_->download(staging.outcomes.get(), workspace_->outcomes, samples * sizeof(SampleOutcome));
  return {stream_->record(), {as<SampleOutcome>(staging.outcomes), input.samples.size()}};
}

void Runner::enqueue_pass(const StepBuffer& step, int generated_rows, std::span<const PromptSegment> segments,
                          int samples, bool every_row_sampled) {
  Stream& stream = *stream_;
  const Workspace& w = *workspace_;
  const MicroBatch batch{
      .rows = step.rows,
      .tokens = step.tokens,
      .latest_tokens = w.latest_tokens,
      .layout = {generated_rows, step.positions, step.first_pages, step.pages, step.segments, segments},
      .caches = caches_,
      .activations = w.activations.get(),
  };
  model_.embed(stream, batch);
  for (int layer = 0; layer < std::ssize(caches_); ++layer) {
    for (const Stage stage : kStages) model_.run(stream, batch, layer, stage);
  }
  model_.finish(stream, batch);

  for (int first = 0; first < samples; first += plan_.logit_rows) {
    const Matrix logits = w.logits.slice_rows(0, std::min(plan_.logit_rows, samples - first));
    model_.logits(stream, batch, every_row_sampled && first == 0 ? nullptr : step.sample_sources + first,
                  logits);
    stream.sample({.logits = logits,
                   .logit_scale = model_.logit_scale(),
                   .rows = step.samples + first,
                   .biases = w.biases,
                   .penalty_counts = w.penalty_counts,
                   .latest_tokens = w.latest_tokens,
                   .outcomes = w.outcomes + first,
                   .scratch = w.sample_scratch});
  }
}

std::vector<std::vector<ExpertId>> Runner::read_picks(int rows) {
  std::vector<std::vector<ExpertId>> layers;
  for (int layer = 0; layer < std::ssize(caches_); ++layer) {
    const Picks picks = model_.picks(*workspace_->activations, layer);
    if (picks.ids == nullptr) continue;
    std::vector<ExpertId>& ids = layers.emplace_back(static_cast<size_t>(rows) * picks.per_row);
    stream_->download(ids.data(), picks.ids, ids.size() * sizeof(ExpertId));
  }
  stream_->synchronize();
  return layers;
}

}  // namespace baleen
