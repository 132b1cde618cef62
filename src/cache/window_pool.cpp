#include "cache/window_pool.h"

#include <algorithm>

namespace baleen {

bool WindowPool::covers(std::span<const Prefix> prefixes) const {
  const Range needed = pages_after(static_cast<int>(prefixes.size()));
  for (int page = needed.first; page < needed.end(); ++page) {
    if (!find(prefixes, page)) return false;
  }
  return true;
}

WindowList WindowPool::share(std::span<const Prefix> prefixes) {
  const Range needed = pages_after(static_cast<int>(prefixes.size()));
  WindowList list{needed.first};
  for (int page = needed.first; page < needed.end(); ++page)
    stock_.share(list.pages.emplace_back(find(prefixes, page).value()));
  return list;
}

WindowList WindowPool::take_tail(int tokens) {
  WindowList list{window_.pages_before(tokens).first};
  extend(list, tokens);
  return list;
}

std::vector<PageId> WindowPool::tail(const WindowList& list, int tokens) const {
  const Range needed = window_.pages_before(tokens);
  const std::span pages = std::span(list.pages).subspan(needed.first - list.first, needed.count);
  return {pages.begin(), pages.end()};
}

void WindowPool::extend(WindowList& list, int tokens) {
  while (list.held().end() * window_.page_size < tokens) list.pages.push_back(stock_.take());
}

void WindowPool::slide(WindowList& list, int position) {
  drop(list, std::max(0, window_.pages_before(position).first - list.first));
}

void WindowPool::publish(const WindowList& list, int main_page, Prefix prefix, std::span<const int> prized) {
  const Range useful = pages_after(main_page + 1);
  for (int page = std::max({useful.first, list.first, main_page * per_main_page_}); page < useful.end();
       ++page) {
    const auto needs = [&](int position) { return window_.pages_before(position).holds(page); };
    stock_.label(list.pages[page - list.first], label_of(prefix, page), std::ranges::any_of(prized, needs));
  }
}

void WindowPool::drop(WindowList& list, int count) {
  for (const PageId page : std::span(list.pages).first(count)) stock_.release(page);
  list.pages.erase(list.pages.begin(), list.pages.begin() + count);
  list.first += count;
}

}  // namespace baleen
