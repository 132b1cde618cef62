#include "plan/remedies.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/error.h"
#include "plan/layouts.h"

namespace baleen {
namespace {

// Nothing is offered that goes beyond these.
constexpr int kShortestContext = 1024;
constexpr int kFewestRows = 256;
constexpr int kFewestRequests = 8;
constexpr int kLargestPercent = 98;
constexpr int kLargestNewGroup = 8;

struct Change {
  std::string flags;  // empty for none
  std::function<void(EngineOptions&)> apply;
};

// Ever larger changes to one setting, beginning with none.
struct Ladder {
  std::vector<Change> rungs = {{"", [](EngineOptions&) {}}};
  size_t at = 0;

  template <class Member, class Value>
  void add(std::string_view flag, Member member, Value value) {
    rungs.push_back(
        {fmt::format("{} {}", flag, value), [=](EngineOptions& options) { options.*member = value; }});
  }
  // The powers of two below `from`, down to `least`.
  void add_halves(std::string_view flag, std::optional<int> EngineOptions::* member, int from, int least) {
    for (auto value = static_cast<int>(std::bit_floor(from - 1U)); value >= least; value /= 2)
      add(flag, member, value);
  }
};

class Search {
 public:
  Search(const EngineOptions& options, const Plan& refused, const Replan& replan)
      : options_(options), refused_(refused), replan_(replan) {
    // In the order in which they are spared, when several must change.
    ladders_.emplace_back().add_halves("--max-num-seqs", &EngineOptions::max_num_seqs,
                                       refused.steps.max_running, kFewestRequests);
    ladders_.emplace_back().add_halves("--max-num-batched-tokens", &EngineOptions::max_num_batched_tokens,
                                       refused.steps.exchange.group_rows, kFewestRows);
    if (options.max_model_len) add_contexts(*options.max_model_len);
    if (!options.fp8_cache) {
      ladders_.emplace_back().rungs.push_back(
          {"--kv-cache-dtype fp8", [](EngineOptions& changed) { changed.fp8_cache = true; }});
    }
    if (pool_rule(options, refused.on_host) == PoolRule::kShare) {
      add_shares();
    } else {
      add_pool();
    }
  }

  void try_each_alone(std::vector<Remedy>& found) {
    for (auto ladder = ladders_.rbegin(); ladder != ladders_.rend(); ++ladder) {
      if (const std::optional<Remedy> remedy = climb(*ladder, 1)) found.push_back(*remedy);
      ladder->at = 0;
    }
  }

  // Makes every change in full, and then takes back as much of each as can be spared.
  void try_together(std::vector<Remedy>& found) {
    for (Ladder& ladder : ladders_) ladder.at = ladder.rungs.size() - 1;
    std::optional<Remedy> remedy = attempt();
    for (Ladder& ladder : ladders_) {
      if (remedy) remedy = climb(ladder, 0);
    }
    if (remedy) found.push_back(*remedy);
  }

  void try_more_ranks(std::vector<Remedy>& found) const {
    EngineOptions options = options_;
    const bool experts = refused_.steps.exchange.rule.experts > 0;
    for (int ranks = 2; ranks <= Layout::kMaxRanks; ranks += std::min(ranks, kLargestNewGroup)) {
      std::optional<Remedy> best;
      int64_t most = 0;
      for (const Layout& layout : layouts_of(ranks, usual_nodes(ranks))) {
        if (ranks < options_.layout.ranks() || layout.group_size > kLargestNewGroup ||
            layout.expert_slices != (experts ? 1 : ranks)) {
          continue;
        }
        options.layout = layout;
        const std::optional<Remedy> remedy = verified(options, flags_for(layout, experts));
        if (!remedy || remedy->cache_tokens * layout.groups <= most) continue;
        most = remedy->cache_tokens * layout.groups;
        best = remedy;
        best->new_layout = true;
      }
      if (best) return found.push_back(*best);
    }
  }

  // With whole experts.
  void try_more_ffn_ranks(std::vector<Remedy>& found) const {
    EngineOptions options = options_;
    Layout& layout = options.layout;
    const int attention_nodes = layout.attention_nodes();
    layout.expert_slices = 1;
    for (int ranks = 2; ranks <= Layout::kMaxRanks; ranks += std::min(ranks, kLargestNewGroup)) {
      if (ranks <= options_.layout.ffn_ranks) continue;
      layout.ffn_ranks = ranks;
      layout.ffn_nodes = usual_nodes(ranks);
      layout.nodes = attention_nodes + layout.ffn_nodes;
      if (std::optional<Remedy> remedy = verified(options, flags_for(layout, true))) {
        remedy->new_layout = true;
        return found.push_back(*remedy);
      }
    }
  }

 private:
  void add_contexts(int asked) {
    EngineOptions automatic = options_;
    automatic.max_model_len.reset();
    const Plan longest = replan_(automatic);
    Ladder& ladder = ladders_.emplace_back();
    if (longest.fits())
      return ladder.add("--max-model-len", &EngineOptions::max_model_len, longest.max_model_len);
    ladder.add_halves("--max-model-len", &EngineOptions::max_model_len, asked, kShortestContext);
  }

  void add_shares() {
    Ladder& ladder = ladders_.emplace_back();
    const auto member =
        options_.static_fraction ? &EngineOptions::static_fraction : &EngineOptions::memory_utilization;
    for (auto percent = std::lround(100 * share_asked(options_)) + 1; percent <= kLargestPercent; ++percent)
      ladder.add(share_flag(options_), member, static_cast<double>(percent) / 100);
  }

  // All that is free, for a pool that is too large, and otherwise what the context needs.
  void add_pool() {
    const int page_size = refused_.steps.page_size;
    const size_t rest = refused_.total_bytes() - refused_.cache_bytes();
    if (rest >= refused_.memory.free_bytes) return;
    int64_t tokens = round_up(options_.max_model_len.value_or(useful_context()), page_size);
    if (refused_.total_bytes() > refused_.memory.free_bytes) {
      EngineOptions all = options_;
      all.max_model_len = refused_.steps.max_context;
      all.kv_cache_tokens.reset();
      all.kv_cache_bytes = 0;
      const Plan empty = replan_(all);
      all.kv_cache_bytes = empty.cache_bytes() + empty.memory.free_bytes -
                           std::min(empty.total_bytes(), empty.memory.free_bytes);
      tokens = replan_(all).cache_tokens();
    }
    Ladder& ladder = ladders_.emplace_back();
    if (options_.kv_cache_tokens)
      return ladder.add("--max-total-tokens", &EngineOptions::kv_cache_tokens, tokens);
    ladder.add("--kv-cache-memory-bytes", &EngineOptions::kv_cache_bytes,
               refused_.footprint.cache_bytes(tokens));
  }

  int useful_context() const { return std::min(kShortestContext, refused_.steps.max_context); }

  // Stops at the first rung that fits, with the other ladders as they stand.
  std::optional<Remedy> climb(Ladder& ladder, size_t first) {
    for (ladder.at = first; ladder.at < ladder.rungs.size(); ++ladder.at) {
      if (std::optional<Remedy> remedy = attempt()) return remedy;
    }
    return std::nullopt;
  }

  std::optional<Remedy> attempt() const {
    EngineOptions options = options_;
    std::string flags;
    for (const Ladder& ladder : ladders_) {
      const Change& change = ladder.rungs[ladder.at];
      change.apply(options);
      flags += (flags.empty() || change.flags.empty() ? "" : " ") + change.flags;
    }
    return verified(options, std::move(flags));
  }

  std::optional<Remedy> verified(const EngineOptions& options, std::string flags) const {
    try {
      const Plan plan = replan_(options);
      if (!plan.fits() || (!options.max_model_len && plan.max_model_len < useful_context()))
        return std::nullopt;
      return Remedy{.flags = std::move(flags),
                    .max_model_len = plan.max_model_len,
                    .cache_tokens = plan.cache_tokens()};
    } catch (const Error&) {
      return std::nullopt;  // the model does not take this layout
    }
  }

  const EngineOptions& options_;
  const Plan& refused_;
  const Replan& replan_;
  std::vector<Ladder> ladders_;
};

}  // namespace

std::vector<Remedy> find_remedies(const EngineOptions& options, const Plan& refused, bool more_ranks,
                                  const Replan& replan) {
  std::vector<Remedy> found;
  Search search(options, refused, replan);
  search.try_each_alone(found);
  if (found.empty()) search.try_together(found);
  if (more_ranks && !options.layout.has_sides()) search.try_more_ranks(found);
  if (more_ranks && options.side == Side::kFfn) search.try_more_ffn_ranks(found);
  return found;
}

std::string describe_remedies(const std::vector<Remedy>& remedies) {
  if (remedies.empty()) return "No setting near these would fit; it needs more memory.";
  std::string text = remedies.size() == 1 ? "This would fit:" : "Any one of these would fit:";
  for (const Remedy& remedy : remedies) {
    text += "\n  " + remedy.flags;
    // The FFN side has no context.
    if (remedy.max_model_len > 0) {
      text +=
          fmt::format("  ({}a context of {} tokens, and {} of cache)",
                      remedy.new_layout ? "as the layout: " : "", remedy.max_model_len, remedy.cache_tokens);
    } else if (remedy.new_layout) {
      text += "  (as the layout)";
    }
  }
  return text;
}

}  // namespace baleen
