#include "cli/loading.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <thread>
#include <tuple>

#include "bench/trial.h"
#include "checkpoint/hub.h"
#include "checkpoint/stores.h"
#include "cli/meeting.h"
#include "core/units.h"
#include "model/model.h"
#include "profile/profile.h"

namespace baleen {
namespace {

std::string describe_probe(const ExchangePlan& plan) {
  std::vector<const char*> modes;
  for (const ExchangeMode mode : planned_modes(plan)) modes.push_back(name_of(mode));
  if (!modes.empty())
    return fmt::format("every pair of ranks passed in {} mode", fmt::join(modes, " and in "));
  return plan.layout.group_size > 1 ? "every group's ranks passed" : "none, since no rows pass between ranks";
}

std::string_view exchange_name(const ExchangePlan& plan) {
  const std::vector<ExchangeMode> modes = planned_modes(plan);
  if (modes.size() != 1) return modes.empty() ? "none" : "auto";
  return modes[0] == ExchangeMode::kLowLatency ? "low_latency" : "high_throughput";
}

void check_quantization(const ModelOptions& options, const WeightFormats& formats) {
  if (!options.scheme) return;
  require(follows(formats, *options.scheme),
          "--quantization {} is not supported for this checkpoint, whose weights are {}: nothing is "
          "quantized while loading",
          name_of(*options.scheme), describe(formats));
}

// Returns whether that changes the formats.
bool widen_int8(const ModelOptions& options, WeightFormats& formats) {
  if (options.engine.activations != ActivationMode::kBf16 || !formats.has(DType::kInt8)) return false;
  std::ranges::replace(formats.dtypes, DType::kInt8, DType::kBf16);
  return true;
}

// The files have the last word on the formats.
void take_weights(const ModelOptions& options, std::unique_ptr<WeightStore> weights, ModelFiles& model) {
  WeightFormats& formats = model.config.formats;
  formats = stored_formats(*weights, model.config);
  check_quantization(options, formats);
  if (widen_int8(options, formats)) weights = widened_to_bf16(std::move(weights), DType::kInt8);
  model.weights = std::move(weights);
}

ModelConfig read_config(const std::filesystem::path& folder, const ModelOptions& options,
                        const TextOptions& text) {
  ModelConfig config = load_config(folder, options.config_overrides);
  ask_for_drafts(config, options.drafts);
  // Of real checkpoints, only those in int8 may fail to declare their scheme.
  if (options.scheme && (options.dummy_weights || options.scheme == Scheme::kW8a8Int8))
    impose_scheme(config, *options.scheme);
  check_quantization(options, config.formats);
  if (const std::optional<std::string> reason = why_unservable(config))
    fail("{}: see `baleen plan`", *reason);
  if (!text.model_sampling) config.sampling = {};
  if (!text.generation_overrides.empty()) {
    merge_generation_config(config, text.generation_overrides, "--override-generation-config");
  }
  return config;
}

void read_text(const std::filesystem::path& folder, const TextOptions& text, ModelFiles& model) {
  const Tokenizer& tokenizer = model.tokenizer.emplace(Tokenizer::load(folder));
  require(tokenizer.size() <= model.config.vocabulary,
          "the tokenizer in {} has {} tokens and the model only {}, so they do not belong together",
          folder.string(), tokenizer.size(), model.config.vocabulary);
  PromptOptions prompt = text.prompt;
  prompt.folder = folder;
  model.prompt_encoder = make_prompt_encoder(tokenizer, prompt);
  // config.json may name only the base model's end token, and not the one that ends a turn.
  const auto eos = tokenizer.find(tokenizer.config().eos_token);
  if (eos && std::ranges::count(model.config.end_tokens, *eos) == 0) model.config.end_tokens.push_back(*eos);
}

HubObserver observer_for(const Log& log) {
  return {
      .log =
          [&](HubLevel level, const std::string& line) {
            log.write(level == HubLevel::kWarning ? LogLevel::kWarning : LogLevel::kInfo, line);
          },
      .terminal = stderr,
  };
}

std::string model_name(const ModelOptions& options) {
  return options.model.empty() ? std::string(kDefaultModel) : options.model;
}

}  // namespace

ModelConfig read_config_alone(const ModelOptions& options, const Log& log) {
  std::filesystem::path path = model_name(options);
  if (std::error_code ignored; !std::filesystem::is_regular_file(path, ignored)) {
    const ModelQuery query{.model = model_name(options),
                           .revision = options.revision,
                           .download_dir = options.download_dir,
                           .tokenizer = false,
                           .weights = false,
                           .generation_config = false};
    path = resolve_model(query, observer_for(log)) / "config.json";
  }
  ModelConfig config = load_config_file(path, options.config_overrides);
  ask_for_drafts(config, options.drafts);
  if (options.scheme) impose_scheme(config, *options.scheme);
  widen_int8(options, config.formats);
  return config;
}

void read_model(const ModelOptions& options, const TextOptions& text, const Log& log,
                const std::function<void(const ModelConfig&, const WeightStore&)>& check, ModelFiles& model) {
  model.name = model_name(options);
  model.seed = options.seed;
  HubObserver observer = observer_for(log);
  const bool own_tokenizer = text.tokenizer.empty() || text.tokenizer == model.name;
  std::filesystem::path tokenizer_folder;
  if (text.enabled && !own_tokenizer) {
    tokenizer_folder = resolve_model(
        {.model = text.tokenizer, .download_dir = options.download_dir, .config = false, .weights = false},
        observer);
  }
  const auto read_all_but_weights = [&](const std::filesystem::path& folder) {
    model.config = read_config(folder, options, text);
    if (text.enabled) read_text(own_tokenizer ? folder : tokenizer_folder, text, model);
  };
  observer.before_weights = [&](const std::filesystem::path& folder) {
    read_all_but_weights(folder);
    take_weights(options, make_dummy_weights(model.config, 0), model);
    check(model.config, *model.weights);
  };
  const std::filesystem::path folder = resolve_model({.model = model.name,
                                                      .revision = options.revision,
                                                      .download_dir = options.download_dir,
                                                      .tokenizer = text.enabled && own_tokenizer,
                                                      .weights = !options.dummy_weights},
                                                     observer);
  read_all_but_weights(folder);
  take_weights(options,
               options.dummy_weights ? make_dummy_weights(model.config, options.seed.value_or(0))
                                     : open_safetensors(folder, model.config),
               model);
}

void log_plan(const ModelOptions& options, const ModelConfig& config, const DeviceTraits& device,
              const Plan& plan, const Log& log) {
  const StepPlan& steps = plan.steps;
  const bool many = steps.layout().ranks() > 1;
  log.info("Model: {}", describe_formats(config, steps));
  log.info("Device: {} ({} kernels)", device.name, device.kernels);
  if (many) {
    log.info("Layout: {}", describe_layout(steps));
    log.info("Exchange: {}{}", describe_exchange(options.engine, steps),
             options.exchange_choice.empty() ? "" : fmt::format(" ({})", options.exchange_choice));
  }
  if (const std::string experts = describe_experts(options.engine.experts, steps.experts); !experts.empty())
    log.info("Experts: {}", experts);
  log.info("Memory: {}", describe_memory(plan));
  const std::string graphs =
      steps.graph_sizes.empty() ? "no graphs" : fmt::format("graphs up to {} rows", steps.graph_sizes.back());
  if (steps.attends()) {
    log.info("Limits{}: {}, {} requests and {} tokens in a step, {}", many ? " of each group" : "",
             describe_context(options.engine, plan), steps.max_running, steps.limits.rows, graphs);
  } else {
    log.info("Limits of each group: {} tokens in a step, {}", steps.exchange.group_rows, graphs);
  }
  if (options.dummy_weights) {
    log.warn("The weights are random (--load-format dummy), so the output means nothing");
  }
}

Backends profiled(Backends backends, const ModelOptions& options, int first_rank) {
  if (!options.profile) return backends;
  for (auto& backend : backends) backend = options.profile->watch(std::move(backend), first_rank++);
  return backends;
}

void PreparedModel::open(const ModelOptions& options, const Log& log, const BackendOpener& opener) {
  const Range ranks = options.engine.layout.node_ranks(options.node.index);
  backends = profiled(opener(options, ranks, log), options, ranks.first);
  memory_limit = options.memory_limit;
  ranks_per_device = std::min(options.ranks_per_gpu.value_or(1), ranks.count);
}

Node PreparedModel::node() const {
  Node node{.network = network.get(),
            .ranks_per_device = ranks_per_device,
            .hand_off = hand_off,
            .memory_limit = memory_limit};
  node.hand_off.terms = terms.all;
  for (const auto& backend : backends) node.backends.push_back(backend.get());
  return node;
}

PreparedModel prepare_model(const ModelOptions& options, const TextOptions& text, const Log& log,
                            const BackendOpener& open) {
  PreparedModel model;
  model.open(options, log, open);
  const auto plan = [&](const ModelConfig& config, const WeightStore& weights) {
    model.plan = make_plan(model.node(), config, weights, options.engine);
  };
  read_model(options, text, log, plan, model);
  plan(model.config, *model.weights);
  log_plan(options, model.config, model.backends.front()->traits(), model.plan, log);
  model.terms = model_terms(model, options.dummy_weights);
  model.hand_off = options.hand_off;
  if (options.engine.layout.nodes > 1) model.network = meet_nodes(options, model, log);
  return model;
}

std::unique_ptr<Engine> load_engine(const PreparedModel& model, const Log& log) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point start = Clock::now();
  Clock::time_point last_report = start;
  const size_t total_bytes = model.plan.weights_bytes();
  const std::string total = format_bytes(total_bytes);
  model.on_loading(0, total_bytes);
  auto engine =
      start_engine(model.node(), model.config, *model.weights, model.plan, [&](size_t loaded_bytes) {
        model.on_loading(std::min(loaded_bytes, total_bytes), total_bytes);
        if (Clock::now() - last_report < std::chrono::seconds(5)) return;
        last_report = Clock::now();
        log.info("Loading: {} of {}", format_bytes(loaded_bytes), total);
      });
  model.on_loading(total_bytes, total_bytes);
  log.info("Loaded {} in {:.1f} s; numerics {}", total,
           std::chrono::duration<double>(Clock::now() - start).count(), engine->info().numerics);
  if (model.plan.steps.layout().ranks() > 1) log.info("Probe: {}", describe_probe(model.plan.steps.exchange));
  if (engine->plan().page_count < model.plan.page_count) {
    log.info("Another node has less memory, so each KV pool holds {} tokens and the context {}",
             engine->plan().cache_tokens(), engine->plan().max_model_len);
  }
  return engine;
}

void with_engine(PreparedModel& model, const Log& log, const std::function<void(Engine&)>& work,
                 std::chrono::duration<double> stop_time) {
  constexpr std::chrono::duration<double> kLeastStopTime(3);
  std::unique_ptr<Engine> engine;
  try {
    engine = load_engine(model, log);
    work(*engine);
    engine->stop(std::max(stop_time, kLeastStopTime));
  } catch (const std::exception&) {
    // The network is never closed either, so this is its time to tell the other nodes why.
    if (model.network) std::this_thread::sleep_for(std::chrono::milliseconds(500));
    std::ignore = engine.release();
    std::ignore = std::make_unique<PreparedModel>(std::move(model)).release();
    throw;
  }
}

ServedModel served_model(const PreparedModel& model, Service& service) {
  const SamplingDefaults& suggested = model.config.sampling;
  const SamplingParams neutral;
  const ExchangePlan& exchange = model.plan.steps.exchange;
  const ExpertPlan& experts = model.plan.steps.experts;
  return {
      .service = service,
      .names = {model.name},
      .path = model.name,
      .tokenizer = model.tokenizer ? &*model.tokenizer : nullptr,
      .prompt_encoder = model.prompt_encoder.get(),
      .end_tokens = model.config.end_tokens,
      .sampling = {.temperature = suggested.temperature.value_or(neutral.temperature),
                   .top_k = suggested.top_k.value_or(neutral.top_k),
                   .top_p = suggested.top_p.value_or(neutral.top_p),
                   .min_p = suggested.min_p.value_or(neutral.min_p),
                   .repetition_penalty = suggested.repetition_penalty.value_or(neutral.repetition_penalty)},
      .max_tokens = suggested.max_tokens,
      .seed = model.seed,
      .layout = exchange.layout,
      .exchange = exchange_name(exchange),
      .dual_batch = exchange.lanes > 1,
      .summary = fmt::format("{}; {}", model.backends.front()->traits().name,
                             describe_formats(model.config, model.plan.steps)),
      .experts = {.first_placement = model.plan.placement,
                  .first_layer = experts.layers.first,
                  .target = experts.target,
                  .movable = experts.rebalancing.has_value(),
                  .recorded = experts.recorder.has_value()}};
}

}  // namespace baleen
