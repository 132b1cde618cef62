#include "cache/page_pool.h"

#include <algorithm>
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

PagePool::PagePool(int page_count, int page_size)
    : page_size_(page_size), pages_(page_count), free_count_(page_count), blank_(page_count) {
  std::iota(blank_.rbegin(), blank_.rend(), 0);
}

int PagePool::pages_for(int tokens) const { return ceil_div(tokens, page_size_); }

bool PagePool::open(PageList& list, std::span<const TokenId> reusable, int tokens) {
  PageList opened{.prefix = root_};
  int unheld = 0;
  for (; std::ssize(reusable) >= page_size_; reusable = reusable.subspan(page_size_)) {
    const int32_t page = find(opened.prefix, reusable.first(page_size_));
    if (page == kNoPage) break;
    opened.pages.push_back(PageId{page});
    opened.prefix = pages_[page].prefix;
    ++opened.published;
    unheld += pages_[page].holders == 0 ? 1 : 0;
  }
  if (pages_for(tokens) - opened.published + unheld > free_count_) return false;

  for (const PageId id : opened.pages) {
    const auto page = static_cast<int32_t>(id);
    if (pages_[page].holders++ == 0) dequeue(page);
  }
  free_count_ -= unheld;
  list = std::move(opened);
  return grow(list, tokens);
}

bool PagePool::grow(PageList& list, int tokens) {
  const int wanted = pages_for(tokens);
  if (wanted - std::ssize(list.pages) > free_count_) return false;
  while (std::ssize(list.pages) < wanted) list.pages.push_back(take_free());
  return true;
}

void PagePool::publish(PageList& list, std::span<const TokenId> tokens) {
  for (; list.published < std::ssize(tokens) / page_size_; ++list.published) {
    const auto own = tokens.subspan(static_cast<size_t>(list.published) * page_size_, page_size_);
    if (const int32_t twin = find(list.prefix, own); twin != kNoPage) {
      list.prefix = pages_[twin].prefix;
      continue;
    }
    const auto index = static_cast<int32_t>(list.pages[list.published]);
    Page& page = pages_[index];
    page.hash = hash_of(list.prefix, own);
    page.published = by_hash_.emplace(page.hash, index).second;  // false only when hashes collide
    page.tokens.assign(own.begin(), own.end());
    page.parent = list.prefix;
    list.prefix = page.prefix = fresh_prefix();
  }
}

// From the end, so that a prefix outlasts the pages that continue it.
void PagePool::release(PageList& list) {
  for (const PageId id : list.pages | std::views::reverse) {
    const auto page = static_cast<int32_t>(id);
    if (--pages_[page].holders > 0) continue;
    ++free_count_;
    if (pages_[page].published) {
      enqueue(page);
    } else {
      blank_.push_back(page);
    }
  }
  list = {};
}

int32_t PagePool::find(Prefix parent, std::span<const TokenId> tokens) const {
  const auto found = by_hash_.find(hash_of(parent, tokens));
  if (found == by_hash_.end()) return kNoPage;
  const Page& page = pages_[found->second];
  return page.parent == parent && std::ranges::equal(page.tokens, tokens) ? found->second : kNoPage;
}

PageId PagePool::take_free() {
  int32_t page = oldest_;
  if (blank_.empty()) {
    dequeue(page);
    by_hash_.erase(pages_[page].hash);
    pages_[page].published = false;
  } else {
    page = blank_.back();
    blank_.pop_back();
  }
  pages_[page].holders = 1;
  --free_count_;
  return PageId{page};
}

void PagePool::enqueue(int32_t page) {
  pages_[page].previous = newest_;
  pages_[page].next = kNoPage;
  (newest_ == kNoPage ? oldest_ : pages_[newest_].next) = page;
  newest_ = page;
}

void PagePool::dequeue(int32_t page) {
  const int32_t previous = pages_[page].previous;
  const int32_t next = pages_[page].next;
  (previous == kNoPage ? oldest_ : pages_[previous].next) = next;
  (next == kNoPage ? newest_ : pages_[next].previous) = previous;
}

}  // namespace baleen
