#include "cli/flags.h"

namespace baleen {
namespace {

using Given = RankFlags::Given;

bool on(const Given& flag) { return flag && flag->on(); }
int size(const Given& flag) { return flag ? flag->integer(1, Layout::kMaxRanks) : 1; }
// The name may be followed by a place in a file.
bool spelt(const Given& flag, std::string_view name) { return flag && flag->name.starts_with(name); }
std::string quote(const Given& flag) {
  return flag->text() == "true" ? flag->name : fmt::format("{} {:.80}", flag->name, flag->text());
}

Layout read_groups(const RankFlags& flags) {
  Layout layout{.groups = size(flags.data_size), .group_size = size(flags.tensor_size)};
  if (on(flags.dp_attention) && layout.groups > 1) {
    if (spelt(flags.tensor_size, "-tp")) {
      misuse(
          "{} is ambiguous with --enable-dp-attention: write --tp-size to count all the ranks, as SGLang "
          "does, or leave --enable-dp-attention out to count one group's, as vLLM does",
          quote(flags.tensor_size));
    }
    if (layout.group_size % layout.groups != 0) {
      misuse("with --enable-dp-attention, --tp-size counts all the ranks, and {} does not divide {}",
             quote(flags.data_size), layout.group_size);
    }
    layout.group_size /= layout.groups;
  }
  if (layout.ranks() > Layout::kMaxRanks) {
    misuse("{} and {} make {} ranks, and the most is {}", quote(flags.tensor_size), quote(flags.data_size),
           layout.ranks(), Layout::kMaxRanks);
  }
  return layout;
}

// Without DP attention, SGLang's groups are separate servers, and its other sizes are those of each one.
bool is_for_each_group(const Given& flag, const RankFlags& flags) {
  if (size(flags.data_size) == 1 || on(flags.dp_attention) || spelt(flags.data_size, "-dp")) return false;
  if (spelt(flags.data_size, "--dp-size")) return true;
  misuse("{} is ambiguous with {}: write -dp if it is for all groups together, or --dp-size if for each",
         quote(flag), quote(flags.data_size));
}

int read_expert_slices(const RankFlags& flags, const Layout& layout, Settings& settings) {
  const int sets = size(flags.expert_size);
  const bool for_each_group = !layout.has_sides() && sets > 1 && layout.group_size % sets == 0 &&
                              is_for_each_group(flags.expert_size, flags);
  const int ranks = for_each_group ? layout.group_size : layout.holders().count;
  const bool all_to_all = layout.ranks() > 1 && flags.moe_backend &&
                          flags.moe_backend->choice({"none", "deepep", "mooncake", "mori", "nixl",
                                                     "flashinfer", "ascend_fuseep"}) > 0;
  if (layout.ranks() > 1 && (all_to_all || on(flags.deepep))) {
    if (sets != ranks) {
      pass_over({flags.expert_size}, settings,
                quote(all_to_all ? flags.moe_backend : flags.deepep) + " gives each rank whole experts");
    }
    return 1;
  }
  if (ranks % sets != 0) {
    misuse("{} must divide the number of ranks, which is {}; --tp-size and --dp-size set that",
           quote(flags.expert_size), ranks);
  }
  if (!on(flags.expert_parallel)) return ranks / sets;
  if (flags.expert_size && sets != ranks) {
    misuse("{} gives each rank whole experts, and {} slices each over {} ranks; give one",
           flags.expert_parallel->name, quote(flags.expert_size), ranks / sets);
  }
  return 1;
}

void share_total(const Given& flag, std::string_view name, std::optional<int>& limit,
                 const RankFlags& flags) {
  if (!limit || !spelt(flag, name) || is_for_each_group(flag, flags)) return;
  const int groups = size(flags.data_size);
  if (*limit < groups) misuse("{} is shared by {} groups, and leaves some nothing", quote(flag), groups);
  *limit /= groups;
}

std::optional<ExchangeMode> read_backend(const Argument& flag, Settings& settings) {
  if (flag.is({"deepep_low_latency", "mori_low_latency"})) return ExchangeMode::kLowLatency;
  if (flag.is({"deepep_high_throughput", "mori_high_throughput"})) return ExchangeMode::kHighThroughput;
  if (flag.is({"naive", "pplx", "allgather_reducescatter", "deepep_v2", "mori", "nixl_ep",
               "flashinfer_all2allv", "flashinfer_nvlink_one_sided", "flashinfer_nvlink_two_sided"})) {
    note_no_effect(flag, settings, "baleen has its own exchange, and this value names neither of its modes");
  } else if (!flag.is({"auto"})) {
    flag.invalid("auto, deepep_low_latency, deepep_high_throughput or another of vLLM's names");
  }
  return std::nullopt;
}

void read_exchange(const RankFlags& flags, Settings& settings) {
  EngineOptions& engine = settings.model.engine;
  const auto choose = [&](const Given& flag, std::optional<ExchangeMode> mode) {
    if (!mode) return;
    if (engine.exchange_mode && engine.exchange_mode != mode) {
      misuse("{} and {} ask for different exchange modes; give one", settings.model.exchange_choice,
             quote(flag));
    }
    engine.exchange_mode = mode;
    settings.model.exchange_choice = quote(flag);
  };
  for (const Given& flag : {flags.all2all_variable, flags.all2all_backend}) {
    if (flag) choose(flag, read_backend(*flag, settings));
  }
  if (flags.deepep_mode) {
    constexpr std::optional<ExchangeMode> kModes[] = {std::nullopt, ExchangeMode::kLowLatency,
                                                      ExchangeMode::kHighThroughput};
    choose(flags.deepep_mode, kModes[flags.deepep_mode->choice({"auto", "low_latency", "normal"})]);
  }
  if (flags.low_latency_rows) engine.low_latency_rows = flags.low_latency_rows->integer(1);

  engine.dual_batch = on(flags.dual_batch);
  if (flags.decode_threshold) engine.dual_batch_decode_rows = flags.decode_threshold->integer(0);
  if (flags.prefill_threshold) engine.dual_batch_prefill_rows = flags.prefill_threshold->integer(0);
}

int count_nodes(const RankFlags& flags, const Layout& layout) {
  const int local = flags.local_groups ? flags.local_groups->integer(0) : layout.groups;
  if (local == 0 || layout.groups % local != 0) {
    flags.local_groups->refuse(
        fmt::format("every node has as many groups as the others, so it must divide {}", layout.groups));
  }
  const int nodes = flags.nodes ? size(flags.nodes) : layout.groups / local;
  if (layout.ranks() % nodes != 0) {
    misuse("{} must divide the number of ranks, which is {}; --tp-size and --dp-size set that",
           quote(flags.nodes), layout.ranks());
  }
  // In vLLM's lines, a node that has only a part of a group says 1.
  if (flags.local_groups && local != std::max(layout.groups / nodes, 1)) {
    misuse("{} disagrees with {} for {} groups; give one", quote(flags.local_groups), quote(flags.nodes),
           layout.groups);
  }
  return nodes;
}

int find_node(const RankFlags& flags, const Layout& layout) {
  int node = flags.node ? flags.node->integer(0) : 0;
  if (node >= layout.nodes) misuse("{} needs --nnodes {} or more", quote(flags.node), int64_t{node} + 1);
  if (flags.first_group) {
    const int group = flags.first_group->integer(0, layout.groups - 1);
    if (!flags.node) node = layout.node_of(layout.group_ranks(group).first);
    const int first = layout.group_of(layout.node_ranks(node).first);
    if (group != first) {
      misuse("{} is not where a node begins: node {} of {} begins with group {}", quote(flags.first_group),
             node, layout.nodes, first);
    }
  }
  return node;
}

// Each side counts its nodes from 0. The sizes are the attention side's, but as in vLLM's plug-in an FFN
// server may give a -dp that makes up its own ranks.
void read_sides(RankFlags flags, const SideFlags& sides, Settings& settings) {
  ModelOptions& model = settings.model;
  if (model.command != "serve" && model.command != "plan")
    misuse("{} is for `baleen serve` and `baleen plan`", sides.whole.name);
  if (!sides.role && model.command == "serve") misuse("{} needs a role: attention or ffn", sides.whole.name);
  const bool ffn = sides.role && sides.role->choice({"attention", "ffn"}) == 1;
  model.engine.side = ffn ? Side::kFfn : Side::kAttention;

  Layout& layout = model.engine.layout;
  const Layout given = layout;
  const int attention_ranks = sides.attention_ranks ? size(sides.attention_ranks) : given.ranks();
  layout.ffn_ranks = size(sides.ffn_ranks);
  const bool sized_for_ffn = ffn && given.ranks() == layout.ffn_ranks;
  if (attention_ranks % given.group_size != 0 ||
      (flags.data_size && given.ranks() != attention_ranks && !sized_for_ffn)) {
    misuse(
        "{} disagrees with {} groups of {} ranks, which --data-parallel-size and --tensor-parallel-size give",
        quote(sides.attention_ranks), given.groups, given.group_size);
  }
  layout.groups = attention_ranks / given.group_size;

  Layout own = !ffn            ? Layout{layout.groups, layout.group_size}
               : sized_for_ffn ? given
                               : Layout{layout.ffn_ranks};
  if (const Given& key = ffn ? sides.ffn_nodes : sides.attention_nodes) {
    if (flags.nodes && size(flags.nodes) != size(key))
      misuse("{} disagrees with {}; each side counts its own nodes", quote(flags.nodes), quote(key));
    flags.nodes = key;
  }
  own.nodes = count_nodes(flags, own);
  layout.ffn_nodes = ffn ? own.nodes : size(sides.ffn_nodes);
  layout.nodes = layout.ffn_nodes + (ffn ? size(sides.attention_nodes) : own.nodes);
  model.node.index = layout.first_node(model.engine.side) + find_node(flags, own);
}

// The keys come first, as a line for the plug-in uses the other flags for each side's own nodes.
RankFlags with_meeting_of(const SideFlags& sides, RankFlags flags, Settings& settings) {
  constexpr int kPort = 1239;
  settings.model.node.port = kPort;
  if (!sides.host && !sides.port) return flags;
  pass_over({std::exchange(flags.master_address, sides.host), std::exchange(flags.master_port, sides.port),
             std::exchange(flags.data_address, {}), std::exchange(flags.data_port, {})},
            settings, fmt::format("all nodes meet at the host and port of {}", sides.whole.name));
  return flags;
}

void read_meeting(const RankFlags& flags, Settings& settings) {
  NodeOptions& node = settings.model.node;
  if (flags.master_address)
    pass_over({flags.data_address}, settings, flags.master_address->name + " is used");
  Given port = flags.master_port;
  if (const Given& address = flags.master_address ? flags.master_address : flags.data_address) {
    // An IPv6 address has colons of its own, and is in brackets if a port follows.
    std::string_view host = address->text();
    const size_t colon = host.rfind(':');
    if (colon != std::string_view::npos && colon > 0 && (host.find(':') == colon || host[colon - 1] == ']')) {
      const Argument own{"the port of " + address->name, {std::string(host.substr(colon + 1))}};
      if (port && port->text() != own.text()) {
        misuse("{} and {} name different ports; give one", quote(address), quote(port));
      }
      port = own;
      host = host.substr(0, colon);
    }
    if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
    if (host.empty() || host.starts_with(':') != host.starts_with("::"))
      address->invalid("HOST or HOST:PORT");
    node.address = host;
  }
  if (port) pass_over({flags.data_port}, settings, port->name + " is used");
  if (port || flags.data_port) node.port = (port ? port : flags.data_port)->integer(1, 65535);
  if (flags.meeting_timeout) node.meeting_seconds = flags.meeting_timeout->real(0.001, 1e9);
}

}  // namespace

void resolve_ranks(Settings& settings) {
  const RankFlags& flags = settings.ranks;
  EngineOptions& engine = settings.model.engine;
  Layout& layout = engine.layout = read_groups(flags);
  if (flags.sides) {
    read_sides(flags, *flags.sides, settings);
  } else {
    layout.nodes = count_nodes(flags, layout);
    settings.model.node.index = find_node(flags, layout);
  }
  layout.expert_slices = read_expert_slices(flags, layout, settings);
  if (settings.model.node.index == 0 && on(flags.headless)) {
    flags.headless->refuse(
        "this is node 0, which takes the requests; give the others --node-rank or "
        "--data-parallel-start-rank");
  }
  share_total(flags.running_requests, "--max-running-requests", engine.max_num_seqs, flags);
  share_total(flags.step_tokens, "--chunked-prefill-size", engine.max_num_batched_tokens, flags);
  if (layout.groups > 1 && spelt(flags.data_size, "--dp-size") && !on(flags.dp_attention)) {
    settings.notes.push_back(fmt::format(
        "{} without --enable-dp-attention makes groups that share one copy of the experts, where SGLang "
        "gives each its own",
        quote(flags.data_size)));
  }

  constexpr std::string_view kOneEndpoint = "node 0 takes the requests of all groups";
  if (flags.endpoint_group && (layout.groups > 1 || !flags.endpoint_group->is({"0"}))) {
    flags.endpoint_group->refuse(kOneEndpoint);
  }
  if (layout.groups > 1 && on(flags.own_endpoint)) flags.own_endpoint->refuse(kOneEndpoint);
  pass_over({flags.own_endpoint}, settings, kOneEndpoint);

  if (layout.ranks() > 1) {
    read_exchange(flags, settings);
  } else {
    pass_over({flags.dp_attention, flags.expert_parallel, flags.all2all_backend, flags.all2all_variable,
               flags.moe_backend, flags.deepep, flags.deepep_mode, flags.low_latency_rows, flags.dual_batch,
               flags.decode_threshold, flags.prefill_threshold},
              settings, "there is one rank");
  }
  if (layout.nodes > 1) {
    read_meeting(flags.sides ? with_meeting_of(*flags.sides, flags, settings) : flags, settings);
  } else {
    pass_over(
        {flags.master_address, flags.master_port, flags.data_address, flags.data_port, flags.meeting_timeout},
        settings, "there is one node");
  }
}

}  // namespace baleen
