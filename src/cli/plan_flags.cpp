#include "cli/flags.h"
#include "core/units.h"

namespace baleen {
namespace {

// A line for serve can be planned as it stands, even where it asks for a feature that serve lacks.
FlagGroup without_refusals(FlagGroup group) {
  for (Flag& flag : group.flags) {
    if (flag.status != Flag::Status::kRefused && flag.names != "--tokenizer-mode") continue;
    flag.apply = [apply = std::move(flag.apply)](const Argument& a, Settings& s) {
      try {
        apply(a, s);
      } catch (const UsageError& error) {
        s.notes.push_back(fmt::format("This changes no plan, but serve would say: {}", error.what()));
      }
    };
  }
  return group;
}

}  // namespace

std::vector<FlagGroup> plan_flags() {
  constexpr int64_t kMostBytes = int64_t{1} << 50;
  const FlagGroup own{"Plan",
                      {
                          {"--gpu-memory", "SIZE",
                           "Plan for an empty H100-class GPU with this much memory, such as 141GiB (default: "
                           "the device here)",
                           [](auto& a, auto& s) { s.plan.device_bytes = a.size(kMiB, kMostBytes); }},
                          {"--gpus", "N", "Without -tp or -dp, list the layouts of so many GPUs that fit",
                           [](auto& a, auto& s) { s.plan.gpus = a.integer(1, Layout::kMaxRanks); }},
                          json_flag(),
                      }};
  const FlagGroup projection{
      "Projection",
      {
          {"--rank-times", "FILE",
           "Project a cluster's throughput from what `bench rank --json` printed, in place of the memory "
           "plan",
           [](auto& a, auto& s) { s.plan.projection.rank_times = a.text(); }},
          {"--link-bandwidth", "SIZE",
           "Bytes a second, each way, between a GPU and other nodes: 50GB for 400 Gb/s",
           [](auto& a, auto& s) {
             s.plan.projection.link_bytes_per_second = static_cast<double>(a.size(1'000'000, kMostBytes));
           }},
          {"--gpus-per-node", "N", "Default 8",
           [](auto& a, auto& s) { s.plan.projection.node_gpus = a.integer(1, Layout::kMaxRanks); }},
          {"--output-tokens", "N",
           "Each answer's length (default 500); prompts are as long as those that were timed",
           [](auto& a, auto& s) { s.plan.projection.output_tokens = a.integer(1); }},
      }};
  return {own, projection, listening_flags(), without_refusals(server_flags()),
          without_refusals(text_flags())};
}

}  // namespace baleen
