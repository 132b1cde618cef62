#pragma once

#include <functional>
#include <string>
#include <vector>

#include "audit/desk.h"

namespace baleen::audit {

struct Case {
  std::string operation;
  std::string inputs;
  std::function<void(Desk&)> run;
  // If there is one, it runs on the tested back end and stands for the trusted one.
  std::function<void(Desk&)> twin;
};
using Cases = std::vector<Case>;

// An operation comes after those that its cases rely on. The large cases are only for the long form.
void add_row_cases(Cases& cases, bool large);
void add_product_cases(Cases& cases, bool large);
void add_attention_cases(Cases& cases, bool large);

}  // namespace baleen::audit
