#include "bench/rank/rank_times.h"

#include <nlohmann/json.hpp>

#include "checkpoint/fields.h"
#include "checkpoint/file.h"
#include "core/error.h"
#include "core/layout.h"
#include "core/units.h"

namespace baleen {
namespace {

constexpr int kVersion = 1;
constexpr int kMostCount = 1 << 24;
constexpr const char* kLeftOut =
    "The network is left out: the other ranks' rows were made on this device, and nothing waited for them or "
    "relayed any.";

}  // namespace

std::string to_table(const RankTimes& times) {
  std::string table =
      fmt::format("{}: one rank of {}, with {} layers and {} experts in each; prompts of {} tokens{}\n\n",
                  times.device, times.ranks, times.layers, times.experts_per_rank, times.prompt_tokens,
                  times.drafts == 0 ? "" : fmt::format("; {} drafted, and none accepted", times.drafts));
  constexpr const char* kRow = "{:<24} {:>14} {:>9} {:>9} {:>6} {:>15}\n";
  table += fmt::format(kRow, "", "tokens/s a GPU", "ms", "bound", "share", "picks received");
  for (const RankCase& c : times.cases) {
    table += fmt::format(kRow,
                         c.prefill ? fmt::format("prefill, {} tokens", c.rows)
                                   : fmt::format("decode, {} requests", c.requests),
                         fmt::format("{:.0f}", c.tokens() / c.seconds),
                         fmt::format("{:.2f}", c.seconds * 1e3), fmt::format("{:.2f}", c.bound_seconds * 1e3),
                         fmt::format("{:.0f}%", 100 * c.bound_seconds / c.seconds), c.picks);
  }
  return fmt::format("{}\n{}\n", table, kLeftOut);
}

std::string to_json(const RankTimes& times) {
  using Json = nlohmann::ordered_json;
  Json cases = Json::array();
  for (const RankCase& c : times.cases) {
    cases.push_back({{"phase", c.prefill ? "prefill" : "decode"},
                     {"requests", c.requests},
                     {"rows", c.rows},
                     {"seconds", c.seconds},
                     {"tokens_per_second_per_gpu", c.tokens() / c.seconds},
                     {"bound_seconds", c.bound_seconds},
                     {"picks_received", c.picks}});
  }
  return Json{{"version", kVersion},
              {"benchmark", "rank"},
              {"note", kLeftOut},
              {"device", times.device},
              {"model_type", times.model_type},
              {"layers", times.layers},
              {"hidden", times.hidden},
              {"ranks", times.ranks},
              {"experts_per_rank", times.experts_per_rank},
              {"drafts", times.drafts},
              {"prompt_tokens", times.prompt_tokens},
              {"token_bytes", times.token_bytes},
              {"reply_bytes", times.reply_bytes},
              {"cases", cases}}
      .dump(2);
}

RankTimes read_rank_times(const std::filesystem::path& path) {
  const std::string origin = path.string();
  const nlohmann::json json = parse_json(read_file(path, kMiB), origin);
  const Fields fields(json, origin);
  require(fields.text("benchmark", "") == "rank", "{} is not what `baleen bench rank --json` prints", origin);
  if (fields.integer("version", 1, kMostCount) > kVersion)
    fields.refuse("version", "a later baleen wrote it");
  RankTimes times = {.device = fields.text("device"),
                     .model_type = fields.text("model_type"),
                     .layers = fields.integer("layers", 1, kMostCount),
                     .hidden = fields.integer("hidden", 1, kMostCount),
                     .ranks = fields.integer("ranks", 2, Layout::kMaxRanks),
                     .experts_per_rank = fields.integer("experts_per_rank", 1, kMostCount),
                     .drafts = fields.integer("drafts", 0, kMostCount),
                     .prompt_tokens = fields.integer("prompt_tokens", 1, kMostCount),
                     .token_bytes = fields.integer("token_bytes", 1, kMostCount),
                     .reply_bytes = fields.integer("reply_bytes", 1, kMostCount)};
  require(json.contains("cases") && json["cases"].is_array(), "{} has no list of cases", origin);
  for (const nlohmann::json& each : json["cases"]) {
    const Fields c(each, origin, "cases.");
    times.cases.push_back({c.choice("phase", {"prefill", "decode"}) == "prefill",
                           c.integer("requests", 1, kMostCount), c.integer("rows", 1, kMostCount),
                           c.number("seconds", 1e-9, 1e6), c.number("bound_seconds", 0, 1e6),
                           c.integer("picks_received", 0, kMostCount)});
  }
  return times;
}

}  // namespace baleen
