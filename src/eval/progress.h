#pragma once

#include "eval/eval.h"

namespace baleen::eval {

// A bar on a terminal, and elsewhere a line in the log now and then.
class Progress {
 public:
  Progress(const Setting& setting, std::string label, int total);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void advance(bool failed = false);

 private:
  void show();

  const Setting& setting_;
  std::string label_;
  int total_;
  bool on_terminal_;
  int done_ = 0;
  int failed_ = 0;
  client::Clock::time_point start_ = client::Clock::now();
  client::Clock::time_point shown_ = start_;
};

}  // namespace baleen::eval
