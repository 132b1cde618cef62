#include "cli/draft_flags.h"

#include "cli/flags.h"
#include "cli/json_argument.h"
#include "ops/speculation.h"

namespace baleen {
namespace {

constexpr std::string_view kOwnLayer = "drafts come only from the checkpoint's own MTP layer";

// `extra` is what the flag counts beside the drafts.
void set_count(const Argument& a, int extra, Settings& s) {
  s.drafting.counts.emplace_back(a, a.integer(1 + extra, kMaxDrafts + extra) - extra);
}

void read_config(const Argument& config, Settings& s) {
  s.drafting.method = config;
  for (const auto& [key, a] : members_of(config)) {
    if (a.values.front() == "null") continue;
    if (key == "method") {
      if (!a.is({"mtp", "deepseek_mtp"})) a.refuse(fmt::format("{}; use mtp", kOwnLayer));
    } else if (key == "num_speculative_tokens") {
      set_count(a, 0, s);
    } else if (key == "model") {
      s.drafting.model = a;
    } else {
      note_no_effect(a, s, "the draft layer runs as the model's own layers do, and changes no result");
    }
  }
}

}  // namespace

FlagGroup draft_flags() {
  return {"Speculation",
          {
              {"--speculative-config", "JSON",
               "Draft with the checkpoint's MTP layer: method (mtp), and num_speculative_tokens, 1 to 3 "
               "(default 1)",
               read_config},
              {"--speculative-algorithm", "NAME", "NEXTN or EAGLE, which both do the same",
               [](auto& a, auto& s) {
                 if (!a.is({"NEXTN", "EAGLE"})) a.refuse(fmt::format("{}; use NEXTN", kOwnLayer));
                 s.drafting.method = a;
               }},
              {"--speculative-num-steps", "N", "Drafts in a step, 1 to 3 (default 1)",
               [](auto& a, auto& s) { set_count(a, 0, s); }},
              {"--speculative-num-draft-tokens", "N", "One more than that",
               [](auto& a, auto& s) { set_count(a, 1, s); }},
              refused("--speculative-eagle-topk", "N", "drafts form one chain, and not a tree", "1"),
              {"--speculative-draft-model-path", "MODEL", "Only the model itself",
               [](auto& a, auto& s) { s.drafting.model = a; }},
          },
          true};
}

void resolve_drafts(Settings& settings) {
  const DraftFlags& flags = settings.drafting;
  if (flags.model && flags.model->text() != settings.model.model) flags.model->refuse(kOwnLayer);
  for (const auto& [flag, count] : flags.counts) {
    const auto& [first, expected] = flags.counts.front();
    if (count != expected)
      misuse("{} asks for {} drafts and {} for {}; give one", first.name, expected, flag.name, count);
    if (!flags.method) note_no_effect(flag, settings, "there is no --speculative-algorithm");
  }
  if (!flags.method) return;
  if (const std::string_view command = settings.model.command;
      command.starts_with("bench") && command != "bench rank")
    flags.method->refuse("benchmarks other than `bench rank` time steps without drafts");
  settings.model.drafts = flags.counts.empty() ? 1 : flags.counts.front().second;
}

}  // namespace baleen
