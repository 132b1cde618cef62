#pragma once

// The option table, which the parser, the help and the reference page read.

#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include "cli/argument.h"
#include "cli/settings.h"

namespace baleen {

struct Flag {
  enum class Status : uint8_t { kHonoured, kNoEffect, kRefused };

  // vLLM's first, then aliases, separated by spaces.
  std::string_view names;
  // What the help calls the value. Empty makes a switch, which also has a --no- form; "JSON" makes an object,
  // which also takes dotted keys; and a name that ends in "..." makes a list.
  std::string_view value;
  std::string_view help;  // for a flag that is not honoured, the reason
  std::function<void(const Argument&, Settings&)> apply;
  Status status = Status::kHonoured;
  bool one_at_a_time = false;  // a list that takes one word each time, even one that looks like a flag

  bool is_switch() const { return value.empty(); }
  bool is_json() const { return value == "JSON"; }
  bool is_list() const { return value.ends_with("..."); }
  std::vector<std::string_view> spellings() const;
};

struct FlagGroup {
  std::string_view title;
  std::vector<Flag> flags;
  bool concerns_loading = false;
};

FlagGroup general_flags();    // --config and the log
FlagGroup listening_flags();  // of any command that takes requests
FlagGroup server_flags();
std::vector<FlagGroup> plan_flags();  // its own, and those that serve has beside the model's
std::vector<FlagGroup> route_flags();
std::vector<FlagGroup> launch_flags();
FlagGroup balance_flags();
FlagGroup chat_flags();
FlagGroup verify_flags();
FlagGroup client_flags();  // of any command that tests a server
FlagGroup niah_flags();
FlagGroup gsm8k_flags();
FlagGroup compare_flags();
FlagGroup load_flags();
FlagGroup model_bench_flags();
FlagGroup kernels_bench_flags();
FlagGroup rank_bench_flags();
FlagGroup exchange_bench_flags();
FlagGroup experts_bench_flags();
FlagGroup overlap_bench_flags();
FlagGroup rebalance_bench_flags();
FlagGroup transfer_bench_flags();
FlagGroup route_bench_flags();
FlagGroup text_flags();
// For any command that loads a model: the checkpoint, the engine, drafts, the ranks, the experts, hand-offs,
// and the peers' other flags.
std::vector<FlagGroup> model_flags();
FlagGroup layout_flags();
FlagGroup node_flags();
FlagGroup expert_flags();
FlagGroup draft_flags();
FlagGroup hand_off_flags();
FlagGroup side_flags();
FlagGroup peer_flags();

// Those that more than one group has.
Flag device_flag();
Flag kernel_set_flag();
Flag threads_flag();
Flag json_flag();

inline constexpr size_t kMostSecretBytes = 4096;
// Without the white space around it. Throws UsageError if it is short enough to guess.
std::string checked_secret(std::string_view origin, std::string secret);

Flag no_effect(std::string_view names, std::string_view value, std::string_view why);
// `harmless` is a value that asks for nothing, such as a parallel size of 1. A switch may always be off.
Flag refused(std::string_view names, std::string_view value, std::string_view why,
             std::string_view harmless = {});
void note_no_effect(const Argument& argument, Settings& settings, std::string_view why);
// The same for those of them that were given. Their values are not read, so that a line for many ranks can be
// cut down to one by its sizes alone.
void pass_over(std::initializer_list<std::optional<Argument>> flags, Settings& settings,
               std::string_view why);

}  // namespace baleen
