#include "cache/page_pool.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <ranges>

#include "core/arithmetic.h"

namespace baleen {
namespace {

uint64_t hash_of(Prefix parent, std::span<const TokenId> tokens) {
  uint64_t hash = mix64(static_cast<uint64_t>(parent));
  for (const TokenId token : tokens) hash = mix64(hash ^ static_cast<uint32_t>(token));
  return hash;
}

}  // namespace

PagePool::PagePool(const Shape& shape)
    : shape_(shape), stock_(shape.page_count), contents_(shape.page_count) {
  for (const Window& window : shape.windows) windows_.emplace_back(window, shape.page_size);
}

int PagePool::used_window_pages() const {
  return std::transform_reduce(windows_.begin(), windows_.end(), 0, std::plus(),
                               std::mem_fn(&WindowPool::used_pages));
}

bool PagePool::open(PageList& list, std::span<const TokenId> reusable, int tokens, int fetched) {
  if (!windows_.empty() && window_owners_ == shape_.most_owners) return false;
  PageList opened{.prefix = root_};
  std::vector<Prefix> prefixes;
  for (int index = 0; index < whole_pages(reusable); ++index) {
    const std::optional<PageId> page = find(index == 0 ? root_ : prefixes.back(), tokens_of(index, reusable));
    if (!page) break;
    opened.pages.push_back(*page);
    prefixes.push_back(contents(*page).prefix);
  }
  const int size = shape_.page_size;
  opened.forks = {static_cast<int>(prefixes.size()) * size, whole_pages(reusable) * size,
                  tokens / size * size};
  const auto covers = [&](const WindowPool& window) { return window.covers(prefixes); };
  while (fetched == 0 && !std::ranges::all_of(windows_, covers)) prefixes.pop_back();
  opened.pages.resize(prefixes.size());
  opened.published = static_cast<int>(prefixes.size());
  if (!prefixes.empty()) opened.prefix = prefixes.back();

  const auto held = std::ranges::count_if(opened.pages, [&](PageId page) { return stock_.held(page); });
  if (ceil_div(tokens, size) - held > stock_.free_pages()) return false;
  for (const PageId page : opened.pages) stock_.share(page);
  for (WindowPool& window : windows_)
    opened.windows.push_back(fetched > 0 ? window.take_tail(fetched) : window.share(prefixes));
  window_owners_ += windows_.empty() ? 0 : 1;
  list = std::move(opened);
  return grow(list, tokens);
}

bool PagePool::grow(PageList& list, int tokens) {
  const int wanted = ceil_div(tokens, shape_.page_size);
  if (wanted - std::ssize(list.pages) > stock_.free_pages()) return false;
  while (std::ssize(list.pages) < wanted) list.pages.push_back(stock_.take());
  return true;
}

void PagePool::extend_windows(PageList& list, int tokens) {
  for (size_t i = 0; i < list.windows.size(); ++i) windows_[i].extend(list.windows[i], tokens);
}

void PagePool::slide_windows(PageList& list, int position) {
  for (size_t i = 0; i < list.windows.size(); ++i) windows_[i].slide(list.windows[i], position);
}

void PagePool::publish(PageList& list, std::span<const TokenId> tokens) {
  for (; list.published < whole_pages(tokens); ++list.published) {
    const std::span own = tokens_of(list.published, tokens);
    std::optional<PageId> page = find(list.prefix, own);
    if (!page) {
      page = list.pages[list.published];
      stock_.label(*page, hash_of(list.prefix, own), true);  // in vain only when hashes collide
      contents_[static_cast<size_t>(*page)] = {list.prefix, fresh_prefix(), {own.begin(), own.end()}};
    }
    list.prefix = contents(*page).prefix;
    for (size_t i = 0; i < list.windows.size(); ++i)
      windows_[i].publish(list.windows[i], list.published, list.prefix, list.forks);
  }
}

// From the end, so that a prefix outlasts the pages that continue it.
void PagePool::release(PageList& list) {
  for (const PageId page : list.pages | std::views::reverse) stock_.release(page);
  for (size_t i = 0; i < list.windows.size(); ++i) windows_[i].release(list.windows[i]);
  window_owners_ -= list.windows.empty() ? 0 : 1;
  list = {};
}

PoolPages PagePool::pages_of(const PageList& list, int tokens) const {
  PoolPages pages(1, {list.pages.begin(), list.pages.begin() + ceil_div(tokens, shape_.page_size)});
  for (size_t i = 0; i < list.windows.size(); ++i) pages.push_back(windows_[i].tail(list.windows[i], tokens));
  return pages;
}

int PagePool::whole_pages(std::span<const TokenId> tokens) const {
  return std::max(0, static_cast<int>(tokens.size()) - shape_.lookahead) / shape_.page_size;
}

std::span<const TokenId> PagePool::tokens_of(int page, std::span<const TokenId> tokens) const {
  return tokens.subspan(static_cast<size_t>(page) * shape_.page_size, shape_.page_size + shape_.lookahead);
}

std::optional<PageId> PagePool::find(Prefix parent, std::span<const TokenId> tokens) const {
  const std::optional<PageId> page = stock_.find(hash_of(parent, tokens));
  if (page && contents(*page).parent == parent && std::ranges::equal(contents(*page).tokens, tokens))
    return page;
  return std::nullopt;
}

}  // namespace baleen
