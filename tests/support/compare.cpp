#include "support/compare.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <string>
#include <vector>

namespace baleen::test {
namespace {

// "0-15, 32, 48-63": the pattern of bad rows or columns usually names the faulty tile.
std::string list_runs(const std::vector<bool>& marked) {
  constexpr int kMostRuns = 12;
  std::string text;
  int runs = 0;
  for (size_t first = 0; first < marked.size(); ++first) {
    if (!marked[first]) continue;
    if (++runs > kMostRuns) return text + ", ...";
    size_t last = first;
    while (last + 1 < marked.size() && marked[last + 1]) ++last;
    text += fmt::format("{}{}", runs > 1 ? ", " : "", first);
    if (last > first) text += fmt::format("-{}", last);
    first = last;
  }
  return text;
}

double root_mean_square(const float* values, int count) {
  double sum = 0;
  for (int i = 0; i < count; ++i) sum += std::isfinite(values[i]) ? double{values[i]} * values[i] : 0.0;
  return std::sqrt(sum / count);
}

// Without a tolerance, bits must be equal.
testing::AssertionResult compare(const HostMatrix& actual, const HostMatrix& expected,
                                 const Tolerance* tolerance) {
  if (actual.rows != expected.rows || actual.cols != expected.cols) {
    return testing::AssertionFailure() << fmt::format("got [{}, {}], expected [{}, {}]", actual.rows,
                                                      actual.cols, expected.rows, expected.cols);
  }
  constexpr size_t kExamples = 4;
  std::vector<bool> bad_rows(actual.rows);
  std::vector<bool> bad_cols(actual.cols);
  std::string examples;
  size_t bad = 0;
  size_t nans = 0;
  double worst = 0;
  double error_squares = 0;
  double value_squares = 0;
  for (int r = 0; r < actual.rows; ++r) {
    const double row_size = root_mean_square(expected.row(r), expected.cols);
    for (int c = 0; c < actual.cols; ++c) {
      const float got = actual.at(r, c);
      const float want = expected.at(r, c);
      const double error = std::abs(double{got} - want);
      if (std::isfinite(error)) {
        error_squares += error * error;
        value_squares += double{want} * want;
      }
      if (std::bit_cast<uint32_t>(got) == std::bit_cast<uint32_t>(want)) continue;
      if (std::isnan(got) && std::isnan(want)) continue;
      const double allowed = tolerance == nullptr ? 0
                                                  : tolerance->relative * std::abs(want) +
                                                        tolerance->of_row * row_size + tolerance->absolute;
      if (tolerance != nullptr && std::isfinite(error) && error <= allowed) continue;
      bad_rows[r] = bad_cols[c] = true;
      nans += std::isnan(got) ? 1 : 0;
      if (std::isfinite(error) && row_size > 0) worst = std::max(worst, error / row_size);
      if (bad++ < kExamples) {
        examples += fmt::format("\n  [{}, {}] is {}, expected {} within {:.3g}", r, c, got, want, allowed);
      }
    }
  }
  const double overall = value_squares > 0 ? std::sqrt(error_squares / value_squares) : 0;
  if (bad > 0) {
    return testing::AssertionFailure() << fmt::format(
               "{} of [{}, {}] differ ({} are NaN), by up to {:.3g} of their row's size and {:.3g} overall"
               "\n  rows {}\n  columns {}{}",
               bad, actual.rows, actual.cols, nans, worst, overall, list_runs(bad_rows), list_runs(bad_cols),
               examples);
  }
  if (tolerance != nullptr && tolerance->overall > 0 && overall > tolerance->overall) {
    return testing::AssertionFailure()
           << fmt::format("the overall error is {:.3g}, and {:.3g} is allowed", overall, tolerance->overall);
  }
  return testing::AssertionSuccess();
}

}  // namespace

testing::AssertionResult close(const HostMatrix& actual, const HostMatrix& expected,
                               const Tolerance& tolerance) {
  return compare(actual, expected, &tolerance);
}

testing::AssertionResult same_bits(const HostMatrix& actual, const HostMatrix& expected) {
  return compare(actual, expected, nullptr);
}

}  // namespace baleen::test
