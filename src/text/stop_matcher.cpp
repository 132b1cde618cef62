#include "text/stop_matcher.h"

#include <algorithm>
#include <utility>

namespace baleen {

void StopMatcher::Stop::advance(char byte) {
  while (matched > 0 && text[matched] != byte) matched = fallback[matched - 1];
  if (text[matched] == byte) ++matched;
}

StopMatcher::StopMatcher(std::span<const std::string> stops, bool keep_stop) : keep_stop_(keep_stop) {
  for (const std::string& text : stops) {
    if (text.empty()) continue;
    // The table comes from matching the string against its own tail.
    Stop stop{.text = text, .fallback = {0}};
    for (const char byte : std::string_view(text).substr(1)) {
      stop.advance(byte);
      stop.fallback.push_back(static_cast<uint32_t>(stop.matched));
    }
    stop.matched = 0;
    stops_.push_back(std::move(stop));
  }
  std::ranges::stable_sort(stops_, std::greater{}, [](const Stop& stop) { return stop.text.size(); });
}

std::string StopMatcher::push(std::string_view text) {
  if (match_) return {};
  for (const char byte : text) {
    held_ += byte;
    for (Stop& stop : stops_) {
      stop.advance(byte);
      if (stop.matched < stop.text.size()) continue;
      match_ = stop.text;
      if (!keep_stop_) held_.resize(held_.size() - stop.text.size());
      return finish();
    }
  }
  size_t in_doubt = 0;
  if (!keep_stop_) {
    for (const Stop& stop : stops_) in_doubt = std::max(in_doubt, stop.matched);
  }
  std::string ready = held_.substr(0, held_.size() - in_doubt);
  held_.erase(0, ready.size());
  return ready;
}

std::string StopMatcher::finish() {
  for (Stop& stop : stops_) stop.matched = 0;
  return std::exchange(held_, {});
}

}  // namespace baleen
