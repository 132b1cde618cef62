#include "cli/flags.h"

namespace baleen {
namespace {

BalanceOptions::Pooling pooling_of(const Argument& algorithm) {
  using enum BalanceOptions::Pooling;
  constexpr BalanceOptions::Pooling kMeanings[] = {kAuto, kOnePool, kByNode, kOnePool, kByNode, kAuto};
  return kMeanings[algorithm.choice({"auto", "deepseek", "deepseek_hierarchical", "deepseek_vec",
                                     "deepseek_vec_hierarchical", "elasticity_aware"})];
}

}  // namespace

FlagGroup balance_flags() {
  return {
      "Balance",
      {
          {"--counts", "COUNTS...",
           "Recorded counts, as JSON or SGLang's .pt; several files are summed. The flag's name may be left "
           "out",
           [](auto& a, auto& s) { s.balance.counts = a.values; }},
          {"--expert-parallel-size --ep-size --ep", "N", "The ranks that share the experts (required)",
           [](auto& a, auto& s) { s.balance.ranks = a.integer(1, kMostSlots); }},
          {"--nnodes -n", "N", "The nodes that share those ranks equally (default 1)",
           [](auto& a, auto& s) { s.balance.nodes = a.integer(1, kMostSlots); }},
          {"--num-groups", "N", "The router's groups of experts, which is the config's n_group (default 1)",
           [](auto& a, auto& s) { s.balance.groups = a.integer(1, kMostSlots); }},
          {"--ep-num-redundant-experts", "N",
           "Extra slots in each layer (default: as many as the current placement has, or 0)",
           [](auto& a, auto& s) { s.balance.redundant = a.integer(0, kMostSlots); }},
          {"--eplb-algorithm", "NAME",
           "deepseek makes all ranks one pool, and deepseek_hierarchical keeps each group on one node. auto, "
           "the "
           "default, does so if the groups divide among the nodes",
           [](auto& a, auto& s) { s.balance.pooling = pooling_of(a); }},
          {"--init-expert-location", "CURRENT",
           "The placement to change as little as possible: trivial, a file or JSON text (default: start from "
           "scratch)",
           [](auto& a, auto& s) { s.balance.current = a.text(); }},
          {"--max-copies", "N", "The most experts that may be copied to another rank, in all layers together",
           [](auto& a, auto& s) { s.balance.most_copies = a.size(0); }},
          {"--tolerance", "X", "Stop copying this near to the balance from scratch (default 0.01)",
           [](auto& a, auto& s) { s.balance.tolerance = a.real(0, 100); }},
          {"--svg", "FILE", "Write a heat map of each rank's load in each layer, before and after",
           [](auto& a, auto& s) { s.balance.svg_path = a.text(); }},
          json_flag(),
      }};
}

}  // namespace baleen
