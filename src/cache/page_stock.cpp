#include "cache/page_stock.h"

#include <numeric>
#include <utility>

#include "core/error.h"

namespace baleen {

PageStock::PageStock(int page_count) : pages_(page_count), free_count_(page_count), blank_(page_count) {
  std::iota(blank_.rbegin(), blank_.rend(), 0);
}

std::optional<PageId> PageStock::find(uint64_t label) const {
  const auto found = by_label_.find(label);
  return found == by_label_.end() ? std::nullopt : std::optional(found->second);
}

PageId PageStock::take() {
  require(free_count_ > 0, "a pool of {} pages has run out", pages_.size());
  int32_t page = queues_[queues_[0].oldest == kNoPage ? 1 : 0].oldest;
  if (blank_.empty()) {
    dequeue(page);
    by_label_.erase(*pages_[page].label);
  } else {
    page = blank_.back();
    blank_.pop_back();
  }
  pages_[page] = {.holders = 1};
  --free_count_;
  return PageId{page};
}

void PageStock::share(PageId id) {
  const auto page = static_cast<int32_t>(id);
  if (pages_[page].holders++ == 0) {
    dequeue(page);
    --free_count_;
  }
  pages_[page].prized = true;
}

void PageStock::label(PageId id, uint64_t label, bool prized) {
  Page& page = pages_[static_cast<size_t>(id)];
  if (page.label || !by_label_.emplace(label, id).second) return;
  page.label = label;
  page.prized = prized;
}

void PageStock::release(PageId id) {
  const auto page = static_cast<int32_t>(id);
  if (--pages_[page].holders > 0) return;
  ++free_count_;
  if (pages_[page].label) {
    enqueue(page);
  } else {
    blank_.push_back(page);
  }
}

void PageStock::enqueue(int32_t page) {
  Queue& queue = queue_of(page);
  pages_[page].previous = queue.newest;
  pages_[page].next = kNoPage;
  (queue.newest == kNoPage ? queue.oldest : pages_[queue.newest].next) = page;
  queue.newest = page;
}

void PageStock::dequeue(int32_t page) {
  Queue& queue = queue_of(page);
  const int32_t previous = pages_[page].previous;
  const int32_t next = pages_[page].next;
  (previous == kNoPage ? queue.oldest : pages_[previous].next) = next;
  (next == kNoPage ? queue.newest : pages_[next].previous) = previous;
}

}  // namespace baleen
