#include "eval/haystack.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "core/arithmetic.h"
#include "embedded/haystack.json.h"

namespace baleen::eval {
namespace {

struct Words {
  std::string system;
  std::string question;
  std::vector<std::string> fillers;
  std::vector<std::string> needles;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Words, system, question, fillers, needles)

const Words& all_words() {
  static const auto kWords = nlohmann::json::parse(kHaystackJson).get<Words>();
  return kWords;
}

std::set<std::string> words_in(std::string_view text) {
  std::set<std::string> words;
  std::string word;
  for (const char c : text) {
    const auto lower = static_cast<char>(c | 0x20);
    if (lower >= 'a' && lower <= 'z') {
      word += lower;
    } else {
      words.insert(std::exchange(word, {}));
    }
  }
  words.insert(word);
  return words;
}

}  // namespace

std::span<const std::string> needle_pool() { return all_words().needles; }

std::vector<std::string_view> filler_words(int count, uint64_t seed) {
  const std::vector<std::string>& fillers = all_words().fillers;
  std::vector<std::string_view> words(count);
  for (uint64_t state = mix64(seed); std::string_view& word : words)
    word = fillers[mix64(state++) % fillers.size()];
  return words;
}

Haystack::Haystack(int words, int seed) : system(all_words().system) {
  std::vector<std::string_view> hay = filler_words(words, mix64(seed) + words);
  std::vector<std::string_view> pool(needle_pool().begin(), needle_pool().end());
  uint64_t state = mix64(~static_cast<uint64_t>(seed));
  for (int i = 0; i < kNeedles; ++i) {
    std::swap(pool[i], pool[i + mix64(state++) % (pool.size() - i)]);
    const int64_t first = int64_t{words} * i / kNeedles;
    const int64_t end = int64_t{words} * (i + 1) / kNeedles;
    hay[first + mix64(state++) % (end - first)] = needles[i] = pool[i];
  }
  user = fmt::format("{}. {}", fmt::join(hay, " "), all_words().question);
}

Recall Recall::of(std::span<const std::string_view, kNeedles> needles, std::string_view answer) {
  const std::set<std::string> given = words_in(answer);
  Recall recall;
  for (const std::string& name : needle_pool()) {
    if (!given.contains(name) && !given.contains(name + "s") && !given.contains(name + "es")) continue;
    if (const auto needle = std::ranges::find(needles, name); needle != needles.end()) {
      recall.found[needle - needles.begin()] = true;
    } else {
      recall.invented.emplace_back(name);
    }
  }
  return recall;
}

int Recall::score() const {
  return static_cast<int>(std::max<ptrdiff_t>(std::ranges::count(found, true) - std::ssize(invented), 0));
}

}  // namespace baleen::eval
