#pragma once

// GSM8K's prompts and answers, as lm-eval's task has them.

#include "eval/files.h"

namespace baleen::eval {

struct Problem {
  std::string question;
  std::string answer;  // worked, and ending in "#### " and the number
};

struct Gsm8kData {
  std::vector<Problem> shots;
  std::vector<Problem> problems;
};
// Without a training file, the shots are the first problems, which are then not asked.
Gsm8kData load_gsm8k(const Gsm8kOptions& options, const Setting& setting);

// The first number after "#### ", and the last number of any kind. Either may be absent.
std::optional<std::string_view> strict_answer(std::string_view text);
std::optional<std::string_view> flexible_answer(std::string_view text);
// What is compared: the part after the last "#### ", without commas, dollar signs and a final full stop.
std::string bare_answer(std::string_view text);

}  // namespace baleen::eval
