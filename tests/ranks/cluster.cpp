#include "ranks/cluster.h"

#include "backend/turns/turns.h"
#include "checkpoint/checkpoints.h"
#include "checkpoint/stores.h"
#include "ops/forwarding_backend.h"
#include "ops/forwarding_stream.h"
#include "ops/passed_event.h"
#include "support/backends.h"
#include "support/ranks.h"

namespace baleen::test {
namespace {

class WrappingBackend final : public ForwardingBackend {
 public:
  using Wrap = std::function<std::unique_ptr<Stream>(std::unique_ptr<Stream>)>;

  WrappingBackend(std::unique_ptr<Backend> inner, Wrap wrap)
      : ForwardingBackend(std::move(inner)), wrap_(std::move(wrap)) {}
  std::unique_ptr<Stream> make_stream() override { return wrap_(inner_->make_stream()); }

 private:
  Wrap wrap_;
};

// A lagging stream runs on whichever thread waits for it, and ranks that take turns wait at any time.
class PromptStream final : public ForwardingStream {
 public:
  using ForwardingStream::ForwardingStream;
  std::unique_ptr<Event> record() override {
    inner_->synchronize();
    return std::make_unique<PassedEvent>();
  }
};

std::vector<std::unique_ptr<Backend>> take_turns_with_graphs(int ranks, Lag& lag) {
  const auto wrap = [](std::unique_ptr<Stream> stream) {
    return std::make_unique<PromptStream>(std::move(stream));
  };
  return take_turns(
      std::make_unique<WrappingBackend>(make_lagging_backend(make_backend("cpu", 1), lag), wrap), {0, ranks});
}

}  // namespace

TinyModel::TinyModel(std::string_view name, std::string_view overrides)
    : config(tiny_config(name, overrides)), weights(make_dummy_weights(config, 3)) {}

EngineOptions small_steps(const Layout& layout) {
  return {.max_num_seqs = 8,
          .max_num_batched_tokens = 128,
          .kv_cache_tokens = 4096,
          .watchdog_seconds = 30,
          .layout = layout,
          .low_latency_rows = 24,
          .dual_batch_decode_rows = 2,
          .dual_batch_prefill_rows = 8};
}

Cluster::Cluster(const std::string& backend, int ranks, const Extras& extras)
    : extras_(extras),
      backends_(backend == "turns" ? take_turns_with_graphs(ranks, lags_.emplace_back())
                                   : open_ranks(backend, ranks)) {
  for (int rank = 0; rank < ranks; ++rank) {
    std::unique_ptr<Backend>& own = backends_[rank];
    if (extras.graphs && !own->traits().graphs)
      own = make_lagging_backend(std::move(own), lags_.emplace_back());
    if (extras.wrap_stream)
      own = std::make_unique<WrappingBackend>(std::move(own), std::bind_front(extras.wrap_stream, rank));
  }
}

Cluster::Cluster(const std::string& backend, const TinyModel& model, const EngineOptions& options,
                 const Extras& extras)
    : Cluster(backend, options.layout.ranks(), extras) {
  start(model, options);
}

Cluster::~Cluster() { stop(); }

void Cluster::stop() {
  for (std::unique_ptr<Engine>& engine : engines_) engine.reset();
  networks_.clear();
}

std::vector<std::string> Cluster::try_start(const TinyModel& model, const EngineOptions& options) {
  stop();
  const Layout& layout = options.layout;
  if (layout.nodes > 1) networks_ = make_local_networks(layout.nodes);
  std::vector<Node> nodes;
  std::vector<Plan> plans;
  for (int index = 0; index < layout.nodes; ++index) {
    Node& node = nodes.emplace_back(Node{.network = layout.nodes > 1 ? networks_[index].get() : nullptr,
                                         .inspector = extras_.inspector,
                                         .unsplit_graphs = true,
                                         .ranks_per_device = static_cast<int>(backends_.size()),
                                         .hand_off = extras_.hand_off});
    for (int local = 0; local < layout.node_ranks(index).count; ++local)
      node.backends.push_back(backends_[layout.node_ranks(index).first + local].get());
    EngineOptions own = options;
    own.side = layout.side_of_node(index);
    if (extras_.vary) extras_.vary(index, own);
    plans.push_back(make_plan(node, model.config, *model.weights, own));
  }

  engines_.resize(layout.nodes);
  std::vector<std::string> errors(layout.nodes);
  on_ranks(layout.nodes, [&](int index) {
    try {
      engines_[index] = start_engine(nodes[index], model.config, *model.weights, plans[index]);
    } catch (const Error& error) {
      errors[index] = error.what();
    }
  });
  return errors;
}

void Cluster::start(const TinyModel& model, const EngineOptions& options) {
  for (const std::string& error : try_start(model, options)) require(error.empty(), "{}", error);
}

std::vector<Pending> submit(Engine& engine, const std::vector<Request>& requests) {
  std::vector<Submission> submissions;
  std::vector<Pending> pending;
  for (const Request& request : requests) {
    const auto promise = std::make_shared<std::promise<Update>>();
    const auto tokens = std::make_shared<std::vector<ScoredToken>>();
    pending.push_back({.result = promise->get_future()});
    submissions.push_back({request, [promise, tokens](Update&& update) {
                             tokens->insert(tokens->end(), update.tokens.begin(), update.tokens.end());
                             if (!update.finish) return;
                             update.tokens = std::move(*tokens);
                             promise->set_value(std::move(update));
                           }});
  }
  const std::vector<RequestId> ids = engine.submit(std::move(submissions));
  for (size_t i = 0; i < ids.size(); ++i) pending[i].id = ids[i];
  return pending;
}

int64_t count_steps(const Engine& engine, const std::function<bool(const StepKind&)>& matches) {
  int64_t total = 0;
  for (const auto& [kind, count] : engine.stats().step_kinds) total += matches(kind) ? count : 0;
  return total;
}

}  // namespace baleen::test
