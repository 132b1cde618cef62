#pragma once

#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "text/bpe/spec.h"

namespace baleen::bpe {

// The pre-tokenizer: cuts text into the pieces inside which merges happen. Each split works within the pieces
// of the one before.
class Splitter {
 public:
  using Sink = std::function<void(std::string_view)>;

  explicit Splitter(const Spec& spec);
  ~Splitter();

  // Gives `sink` each piece of the valid UTF-8 `text` in order, none empty.
  void split(std::string_view text, const Sink& sink) const;

 private:
  struct Stage;
  class Run;

  std::vector<Stage> stages_;
};

}  // namespace baleen::bpe
