#include "cli/argument.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <optional>

namespace baleen {
namespace {

auto same_letters_as(std::string_view word) {
  return [word](std::string_view other) {
    return std::ranges::equal(
        word, other, [](unsigned char a, unsigned char b) { return std::tolower(a) == std::tolower(b); });
  };
}

std::optional<double> multiplier(std::string_view suffix) {
  if (suffix.starts_with(' ')) suffix.remove_prefix(1);
  if (suffix.empty() || suffix == "B") return 1;
  const size_t index = std::string_view("kmgtKMGT").find(suffix[0]);
  if (index == std::string_view::npos) return std::nullopt;
  const std::string_view rest = suffix.substr(1);
  const bool binary = rest.empty() ? index >= 4 : same_letters_as(rest)("iB") || rest == "i";
  if (!binary && !rest.empty() && !same_letters_as(rest)("B")) return std::nullopt;
  return std::pow(binary ? 1024.0 : 1000.0, index % 4 + 1);
}

std::optional<int64_t> parse_size(std::string_view text) {
  const char* const end = text.data() + text.size();
  int64_t whole = 0;
  if (const auto read = std::from_chars(text.data(), end, whole); read.ec == std::errc() && read.ptr == end)
    return whole;
  double number = 0;
  const auto read = std::from_chars(text.data(), end, number);
  const auto factor = multiplier({read.ptr, end});
  if (read.ec != std::errc() || !factor || !(std::abs(number * *factor) < 0x1p53)) return std::nullopt;
  if (*factor == 1 && number != std::floor(number)) return std::nullopt;
  return std::llround(number * *factor);
}

}  // namespace

std::string_view boolean_spelling(std::string_view word) {
  if (std::ranges::any_of(std::array{"true", "yes", "on", "1"}, same_letters_as(word))) return "true";
  return std::ranges::any_of(std::array{"false", "no", "off", "0"}, same_letters_as(word)) ? "false" : "";
}

const std::string& Argument::text() const {
  if (values.size() != 1 || values[0].empty()) throw UsageError(fmt::format("{} needs one value", name));
  return values[0];
}

const std::vector<std::string>& Argument::texts() const {
  if (values.empty() || std::ranges::count(values, "") > 0) misuse("{} cannot be empty", name);
  return values;
}

bool Argument::on() const {
  const std::string_view spelling = boolean_spelling(text());
  if (spelling.empty()) invalid("true or false");
  return spelling == "true";
}

double Argument::real(double min, double max) const {
  const char* const end = text().data() + text().size();
  double number = 0;
  const auto read = std::from_chars(text().data(), end, number);
  if (read.ec != std::errc() || read.ptr != end || !(number >= min && number <= max)) {
    invalid(fmt::format("a number from {} to {}", min, max));
  }
  return number;
}

int64_t Argument::size(int64_t min, int64_t max) const {
  const auto number = parse_size(text());
  if (!number || *number < min || *number > max) {
    const bool open_ended = max >= std::numeric_limits<int>::max() && !(number && *number > max);
    invalid(open_ended ? fmt::format("a whole number, {} or more", min)
                       : fmt::format("a whole number from {} to {}", min, max));
  }
  return *number;
}

std::vector<int> Argument::integers(int min) const {
  std::vector<int> numbers;
  for (const std::string& value : values) {
    constexpr std::string_view kSeparators = ", []";
    for (size_t begin = 0, end = 0;
         (begin = value.find_first_not_of(kSeparators, end)) != std::string::npos;) {
      end = value.find_first_of(kSeparators, begin);
      numbers.push_back(Argument{name, {value.substr(begin, end - begin)}}.integer(min));
    }
  }
  if (numbers.empty()) invalid("a list of whole numbers");
  return numbers;
}

bool Argument::is(std::initializer_list<std::string_view> choices) const {
  return std::ranges::any_of(choices, same_letters_as(text()));
}

size_t Argument::choice(std::initializer_list<std::string_view> choices) const {
  const auto* found = std::ranges::find_if(choices, same_letters_as(text()));
  if (found == choices.end()) invalid(fmt::format("one of {}", fmt::join(choices, ", ")));
  return found - choices.begin();
}

void Argument::invalid(std::string_view wanted) const {
  throw UsageError(
      fmt::format("{} must be {}, not {:.80?}", name, wanted, fmt::to_string(fmt::join(values, " "))));
}

void Argument::refuse(std::string_view why) const {
  const std::string value = fmt::to_string(fmt::join(values, " "));
  throw UsageError(
      fmt::format("{}{:.80} is not supported: {}", name, value == "true" ? "" : " " + value, why));
}

}  // namespace baleen
