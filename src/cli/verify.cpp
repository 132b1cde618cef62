#include "cli/verify.h"

#include <future>

#include "audit/audit.h"
#include "cli/commands.h"
#include "cli/meeting.h"
#include "comm/bytes.h"

namespace baleen {
namespace {

constexpr auto kVerdictPatience = std::chrono::seconds(10);

ModelOptions reference_options(ModelOptions options, const Layout& layout) {
  EngineOptions& engine = options.engine;
  engine.layout = reference_layout(layout);
  engine.exchange_mode.reset();
  engine.dual_batch = false;
  engine.graphs = false;
  engine.experts = {};
  return options;
}

// Node 0 does `work`, and the others follow it.
void lead_or_follow(PreparedModel& model, int node, const Log& log,
                    const std::function<void(Engine&)>& work) {
  with_engine(model, log, [&](Engine& engine) {
    if (node == 0) return work(engine);
    while (!engine.wait(std::chrono::seconds(1))) {
    }
  });
}

// Returns the plan's steps, and frees all that it took.
StepPlan run_reference(const ModelOptions& options, const PreparedModel& model, const Log& log,
                       const BackendOpener& open, const std::function<void(Engine&)>& work) {
  const Layout& layout = options.engine.layout;
  PreparedModel reference;
  reference.config = model.config;
  reference.weights = model.weights;
  reference.open(options, log, open);
  try {
    reference.plan = make_plan(reference.node(), reference.config, *reference.weights, options.engine);
  } catch (const Error& error) {
    fail(
        "the reference, on {} of the ranks, cannot run: {}. --hf-overrides.num_hidden_layers=N verifies the "
        "first N layers",
        layout.ranks(), error.what());
  }
  log.info("Reference: {}", describe_layout(reference.plan.steps));
  if (layout.nodes > 1) reference.network = meet_nodes(options, reference, log);
  lead_or_follow(reference, options.node.index, log, work);
  return reference.plan.steps;
}

void tell_verdict(Network& network, const Verdict& verdict) {
  ByteWriter message;
  message.write(verdict.same(), summary(verdict));
  for (int node = 1; node < network.nodes(); ++node) network.send(node, Topic::kVerdict, message.bytes());
}

// Node 0 has sent it before it stopped this node's engine.
void hear_verdict(Network& network, const Log& log) {
  const auto promise = std::make_shared<std::promise<std::vector<std::byte>>>();
  auto future = promise->get_future();
  network.listen(Topic::kVerdict, [promise](int /*from*/, Network::Bytes head, Network::Bytes /*body*/) {
    promise->set_value({head.begin(), head.end()});
  });
  require(future.wait_for(kVerdictPatience) == std::future_status::ready,
          "node 0 has stopped with no verdict");
  const std::vector<std::byte> message = future.get();
  const auto [same, text] = ByteReader(message).read<std::pair<bool, std::string>>();
  require(same, "{}", text);
  log.info("Node 0 says that {}", text);
}

}  // namespace

void verify(ModelOptions options, const Log& log, const BackendOpener& open,
            const std::function<void(const Verdict&)>& report) {
  options.engine.prefix_caching = false;
  options.engine.reuse_generated_kv = false;
  options.engine.max_waiting_requests = 1 << 20;
  const int node = options.node.index;
  PreparedModel model = prepare_model(options, {.enabled = false}, log, open);
  const StepPlan& steps = model.plan.steps;

  Trial trial;
  VerifyRuns runs;
  StepPlan reference;
  if (const ModelOptions fewest = reference_options(options, steps.layout());
      node < fewest.engine.layout.nodes) {
    reference = run_reference(fewest, model, log, open, [&](Engine& engine) {
      const int context = std::min(engine.plan().max_model_len, model.plan.max_model_len);
      trial = make_trial(steps, context, options.seed.value_or(0));
      runs.reference = run_trial(engine, trial, true);
    });
  }

  Verdict verdict;
  lead_or_follow(model, node, log, [&](Engine& engine) {
    runs.served = run_trial(engine, trial, false);
    runs.traced = run_trial(engine, trial, true);
    verdict = judge(steps, reference, trial, runs);
    verdict.numerics = engine.info().numerics;
    if (model.network) tell_verdict(*model.network, verdict);
  });
  if (node != 0) return hear_verdict(*model.network, log);
  report(verdict);
  require(verdict.same(), "{}", summary(verdict));
}

void run_verify(Settings settings, const Log& log) {
  if (settings.verify_kernels) {
    if (!settings.model.model.empty())
      misuse("--kernels compares operations on seeded inputs, and takes no model");
    const Audit audit = audit_device(settings.model, log);
    print_report(audit, settings);
    return require_passed(audit);
  }
  verify(settings.model, log, open_backends,
         [&](const Verdict& verdict) { print_report(verdict, settings); });
}

}  // namespace baleen
