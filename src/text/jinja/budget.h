#pragma once

#include <cstddef>

#include "core/error.h"
#include "core/units.h"

namespace baleen::jinja {

// A template comes with a model and its input from a client, so neither may decide how long rendering takes.
struct Limits {
  size_t steps = 10'000'000;       // statements and expressions evaluated
  size_t work_bytes = kGiB;        // made, copied or searched, in all
  size_t text_bytes = 128 * kMiB;  // of any one string, the output included
};

// What one rendering has left.
class Budget {
 public:
  explicit Budget(const Limits& limits) : limits_(limits) {}

  void step() { require(++steps_ <= limits_.steps, "rendering takes more than {} steps", limits_.steps); }

  void spend(size_t count, size_t bytes_each = 1) {
    if (bytes_each > 0 && count > (limits_.work_bytes - bytes_) / bytes_each) {
      fail("rendering works through more than {}", format_bytes(limits_.work_bytes));
    }
    bytes_ += count * bytes_each;
  }

  void check_text(size_t bytes) const {
    if (bytes > limits_.text_bytes)
      fail("rendering makes more than {} of text", format_bytes(limits_.text_bytes));
  }

 private:
  Limits limits_;
  size_t steps_ = 0;
  size_t bytes_ = 0;
};

}  // namespace baleen::jinja
