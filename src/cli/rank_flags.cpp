#include "cli/flags.h"
#include "text/text_file.h"

namespace baleen {
namespace {

Flag kept(std::string_view names, std::string_view value, std::string_view help,
          RankFlags::Given RankFlags::* place, Flag::Status status = Flag::Status::kHonoured) {
  return {names, value, help, [place](const Argument& a, Settings& s) { s.ranks.*place = a; }, status};
}

}  // namespace

FlagGroup layout_flags() {
  return {"Layout",
          {
              kept("--tensor-parallel-size -tp --tp-size", "N",
                   "Ranks in an attention group; with --enable-dp-attention, all the ranks",
                   &RankFlags::tensor_size),
              kept("--data-parallel-size -dp --dp-size", "N", "Attention groups, each with its own requests",
                   &RankFlags::data_size),
              kept("--enable-dp-attention", "", "Read the sizes as SGLang does: the groups divide --tp-size",
                   &RankFlags::dp_attention),
              kept("--enable-expert-parallel -ep --enable-ep-moe", "",
                   "Give each rank whole experts (default: slice every expert over all the ranks)",
                   &RankFlags::expert_parallel),
              kept("--expert-parallel-size --ep-size --ep", "N",
                   "Deal the experts into this many sets, each sliced over its share of the ranks",
                   &RankFlags::expert_size),
              {"--ranks-per-gpu", "N", "Put this many ranks on each GPU, for tests (default 1)",
               [](auto& a, auto& s) { s.model.ranks_per_gpu = a.integer(1, Layout::kMaxRanks); }},
              kept("--all2all-backend", "NAME",
                   "deepep_ or mori_, then low_latency or high_throughput, fixes the exchange mode (also "
                   "VLLM_ALL2ALL_BACKEND; default: chosen for each step)",
                   &RankFlags::all2all_backend),
              kept("--deepep-mode", "MODE", "The same: low_latency, normal for high throughput, or auto",
                   &RankFlags::deepep_mode),
              kept("--moe-a2a-backend", "NAME",
                   "Any but none gives each rank whole experts, whatever --ep-size says",
                   &RankFlags::moe_backend),
              kept("--enable-deepep-moe", "", "The same as --moe-a2a-backend deepep", &RankFlags::deepep),
              kept("--enable-dbo --enable-two-batch-overlap", "",
                   "Split large steps in two, so that one half computes while the other's tokens travel",
                   &RankFlags::dual_batch),
              kept("--dbo-decode-token-threshold", "N",
                   "Split a decode step if some group has this many tokens (default 32)",
                   &RankFlags::decode_threshold),
              kept("--dbo-prefill-token-threshold", "N", "The same for a step with prompts (default 512)",
                   &RankFlags::prefill_threshold),
          },
          true};
}

FlagGroup node_flags() {
  constexpr std::string_view kOneEndpoint = "node 0 takes the requests of all groups";
  return {
      "Nodes",
      {
          kept("--nnodes -n", "N", "Processes that share the ranks equally", &RankFlags::nodes),
          kept("--node-rank -r", "N", "Which of them this is. Only node 0 takes requests", &RankFlags::node),
          kept("--master-addr --dist-init-addr --nccl-init-addr", "ADDRESS",
               "Where node 0 listens for the others, as HOST, HOST:PORT or [IPV6]:PORT (default 127.0.0.1)",
               &RankFlags::master_address),
          kept("--master-port", "N", "Its port (default 29501)", &RankFlags::master_port),
          {"--cluster-secret-file", "FILE",
           "Holds the secret that other nodes, and the other side of a hand-off, must prove (also "
           "BALEEN_CLUSTER_SECRET)",
           [](auto& a, auto& s) {
             s.model.node.secret = checked_secret(a.name, read_text_file(a.text(), kMostSecretBytes));
           }},
          kept("--headless", "", "Optional on the other nodes, and refused on node 0", &RankFlags::headless),
          kept("--data-parallel-size-local -dpl", "N",
               "Groups on each node, in place of --nnodes; the same on all", &RankFlags::local_groups),
          kept("--data-parallel-start-rank -dpr", "N", "This node's first group, in place of --node-rank",
               &RankFlags::first_group),
          kept("--data-parallel-address -dpa", "ADDRESS", "Used where --master-addr is not given",
               &RankFlags::data_address),
          kept("--data-parallel-rpc-port -dpp", "N", "Used where --master-port is not given",
               &RankFlags::data_port),
          kept("--distributed-timeout-seconds --dist-timeout", "SECONDS",
               "How long to wait for the other nodes to turn up (default 600)", &RankFlags::meeting_timeout),
          kept("--data-parallel-hybrid-lb -dph --data-parallel-external-lb -dpe", "", kOneEndpoint,
               &RankFlags::own_endpoint, Flag::Status::kRefused),
          kept("--data-parallel-rank -dpn", "N", kOneEndpoint, &RankFlags::endpoint_group,
               Flag::Status::kRefused),
      },
      true};
}

}  // namespace baleen
