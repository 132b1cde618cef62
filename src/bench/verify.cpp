#include "bench/verify.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <tuple>

namespace baleen {
namespace {

// How many of each request's positions had the same input in both runs. After that they differ in every
// layer.
std::vector<int> common_lengths(const Trial& trial, const TrialRun& run, const TrialRun& reference) {
  std::vector<int> lengths;
  for (const std::vector<Request>& batch : trial) {
    for (const Request& request : batch) {
      const std::vector<ScoredToken>& tokens = run.answers[lengths.size()].tokens;
      const auto end = std::ranges::mismatch(tokens, reference.answers[lengths.size()].tokens, {},
                                             &ScoredToken::token, &ScoredToken::token);
      lengths.push_back(static_cast<int>(std::ssize(request.prompt) + (end.in1 - tokens.begin())));
    }
  }
  return lengths;
}

void compare_layers(const Trial& trial, const TrialRun& run, const TrialRun& reference, Verdict& verdict) {
  const auto place = [](const RowDigest& row) { return std::tuple(row.request, row.position, row.layer); };
  std::vector<RowDigest> wanted = reference.rows;
  std::ranges::sort(wanted, {}, place);
  const std::vector<int> lengths = common_lengths(trial, run, reference);

  std::vector<RowDigest> wrong;
  for (const RowDigest& row : run.rows) {
    const auto request = static_cast<size_t>(row.request);
    if (row.position >= lengths.at(request)) continue;
    const auto copies = std::ranges::equal_range(wanted, place(row), {}, place);
    // The rows of drafts are not traced, and a preemption changes which tokens were drafted.
    if (copies.empty() && verdict.reference.drafts > 0) continue;
    require(!copies.empty(), "the reference has no trace of request {}, position {}, layer {}", request,
            row.position, row.layer);
    ++verdict.rows;
    if (std::ranges::any_of(copies, [&](const RowDigest& copy) { return copy.digest != row.digest; })) {
      wrong.push_back(row);
    }
  }
  if (wrong.empty()) return;

  const RowDigest first = std::ranges::min(wrong, {}, [](const RowDigest& row) {
    return std::tuple(row.layer, row.rank, row.request, row.position);
  });
  std::set<int> ranks;
  for (const RowDigest& row : wrong) {
    if (row.layer == first.layer) ranks.insert(row.rank);
  }
  verdict.first_layer = {.layer = first.layer,
                         .ranks = {ranks.begin(), ranks.end()},
                         .request = static_cast<int>(first.request),
                         .position = first.position};
}

std::vector<std::string> find_unreached(const StepPlan& steps, const TrialRun& run) {
  std::vector<std::string> unreached;
  const auto look_for = [&](std::optional<ExchangeMode> mode, bool split, bool graph) {
    const bool found = std::ranges::any_of(run.steps, [&](const auto& entry) {
      const StepKind& kind = entry.first;
      return (!mode || kind.exchange == mode) && kind.split >= split && kind.graph >= graph;
    });
    if (found) return;
    unreached.push_back(
        fmt::format("{}{}{}", split ? "split " : "", mode ? name_of(*mode) : "graphs", mode ? " steps" : ""));
  };
  const bool splits = steps.exchange.lanes > 1;
  for (const ExchangeMode mode : planned_modes(steps.exchange)) {
    look_for(mode, false, false);
    if (splits) look_for(mode, true, false);
  }
  if (!steps.graph_sizes.empty()) {
    look_for(std::nullopt, false, true);
    if (splits) look_for(std::nullopt, true, true);
  }
  for (int group = 0; group < steps.layout().groups; ++group) {
    if (std::ranges::count(run.answers, group, &Update::group) == 0)
      unreached.push_back(fmt::format("group {}", group));
  }
  return unreached;
}

}  // namespace

Layout reference_layout(const Layout& layout) {
  const int ranks = std::lcm(layout.group_size, layout.expert_slices);
  Layout fewest{.groups = ranks / layout.group_size,
                .group_size = layout.group_size,
                .expert_slices = layout.expert_slices};
  // A group lies within a node or is whole nodes.
  const auto fits = [&] {
    const int size = fewest.node_size();
    return ranks % fewest.nodes == 0 && size <= layout.node_size() &&
           (size % layout.group_size == 0 || layout.group_size % size == 0);
  };
  while (!fits()) ++fewest.nodes;
  return fewest;
}

Verdict judge(const StepPlan& layout, const StepPlan& reference, const Trial& trial, const VerifyRuns& runs) {
  Verdict verdict{.layout = layout,
                  .reference = reference,
                  .requests = static_cast<int>(runs.served.answers.size()),
                  .steps = runs.served.steps,
                  .unreached = find_unreached(layout, runs.served),
                  .answers = compare_answers(runs.traced, runs.reference)};
  for (const std::vector<Request>& batch : trial) {
    for (const Request& request : batch) verdict.tokens += std::ssize(request.prompt) + request.max_tokens;
  }
  compare_layers(trial, runs.traced, runs.reference, verdict);
  if (verdict.same()) {
    verdict.answers = compare_answers(runs.served, runs.reference);
    verdict.only_untraced = !verdict.answers.empty();
  }
  return verdict;
}

}  // namespace baleen
