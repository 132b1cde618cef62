#pragma once

#include "eval/files.h"
#include "eval/haystack.h"

namespace baleen::eval {

inline constexpr std::string_view kNiahCommand = "eval niah";

struct NiahTrial {
  int seed = 0;
  std::array<std::string_view, kNeedles> needles;
  std::optional<Recall> recall;  // or else there is an error
  std::string error;
  bool timed_out = false;
  std::string answer;
  int prompt_tokens = 0;
  double seconds = 0;
};

struct NiahLength {
  int words = 0;
  std::vector<NiahTrial> trials;

  std::optional<double> mean() const;  // of the trials that have an answer
};

// Without the recalls' names.
std::vector<NiahLength> read_niah_baseline(const std::filesystem::path& path);

Report report_niah(Json run, std::span<const NiahLength> lengths, std::span<const NiahLength> baseline,
                   double min_score);

}  // namespace baleen::eval
