#pragma once

// A model for wide layouts, and answers by which to compare them.

#include <numeric>

#include "e2e/cluster.h"

namespace baleen {

inline constexpr std::string_view kCompletions = "/v1/completions";
// Experts that are never sliced may be narrow, and then load sooner.
inline constexpr const char* kNarrowExperts = R"({"moe_intermediate_size": 32})";

// V3's routing: 256 experts in 8 groups. The small limits keep 32 ranks within a small machine.
inline Launch wide_model(const Words& flags, const char* changes = kNarrowExperts) {
  return with({.flags = {"--max-num-batched-tokens=48", "--max-num-seqs=4", "--max-total-tokens=32768"},
               .model = "v3_wide",
               .config_changes = changes},
              flags);
}

inline Launch with_overlap(const Launch& launch) {
  return with(launch, {"--enable-dbo", "--dbo-decode-token-threshold=2", "--dbo-prefill-token-threshold=2"});
}

// First one token, which leaves all ranks but one idle. Then two prompts for each of 32 groups, of which a
// few take several steps. The logprobs are printed in full, so equal text means equal bits.
inline Json answers(const ServerProcess& server) {
  const std::string sampling = R"({"max_tokens": 4, "ignore_eos": true, "seed": 5, "logprobs": 2,
                                   "return_token_ids": true})";
  std::vector<std::vector<int>> prompts;
  for (int i = 0; i < 64; ++i) {
    std::vector<int>& prompt = prompts.emplace_back(i % 16 == 3 ? 60 + i : 1 + i % 7);
    std::iota(prompt.begin(), prompt.end(), 2 * i);
  }
  Json all = choices_of(server.post(kCompletions, merged(sampling, R"({"prompt": [9]})")));
  const Json rest =
      choices_of(server.post(kCompletions, merged(sampling, Json({{"prompt", prompts}}).dump())));
  all.insert(all.end(), rest.begin(), rest.end());
  require(all.size() == 65 && all[1]["logprobs"]["token_logprobs"].size() == 4, "{}", all.dump());
  return all;
}

inline Json answers_in_one_node(const Launch& launch) { return answers(Cluster(1, launch).front()); }

}  // namespace baleen
