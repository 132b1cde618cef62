#pragma once

// What `bench rank` finds, and the file that `plan` reads it from.

#include <filesystem>
#include <string>
#include <vector>

namespace baleen {

struct RankCase {
  bool prefill = false;
  int requests = 0;
  int rows = 0;  // of a step, with drafts
  double seconds = 0;
  double bound_seconds = 0;
  int picks = 0;  // that the rank's experts get in a layer

  // Drafts are taken to be refused.
  int tokens() const { return prefill ? rows : requests; }
};

struct RankTimes {
  std::string device;
  std::string model_type;
  int layers = 0;
  int hidden = 0;
  int ranks = 0;
  int experts_per_rank = 0;
  int drafts = 0;
  int prompt_tokens = 0;
  int token_bytes = 0;  // of a record on its way to experts, and of a reply
  int reply_bytes = 0;
  std::vector<RankCase> cases;
};

std::string to_table(const RankTimes& times);
std::string to_json(const RankTimes& times);
// Throws Error, naming the file.
RankTimes read_rank_times(const std::filesystem::path& path);

}  // namespace baleen
