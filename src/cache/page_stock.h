#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <unordered_map>
#include <vector>

#include "core/ids.h"

namespace baleen {

// Counts who holds each page of a pool. A page that nobody holds is free. If it has a label it keeps its
// contents until its memory is needed: those that are not prized go first, and then the longest unused.
class PageStock {
 public:
  explicit PageStock(int page_count);

  int free_pages() const { return free_count_; }
  int used_pages() const { return static_cast<int>(pages_.size()) - free_count_; }
  bool held(PageId page) const { return pages_[static_cast<size_t>(page)].holders > 0; }
  std::optional<PageId> find(uint64_t label) const;

  // Throws Error if none is free.
  PageId take();
  // Holds a page that was found, which prizes it.
  void share(PageId id);
  // Does nothing if the page has a label, or another has this one.
  void label(PageId id, uint64_t label, bool prized);
  void release(PageId id);

 private:
  static constexpr int32_t kNoPage = -1;

  struct Page {
    int32_t holders = 0;
    int32_t previous = kNoPage;  // in its queue
    int32_t next = kNoPage;
    bool prized = false;
    std::optional<uint64_t> label;
  };
  struct Queue {
    int32_t oldest = kNoPage;
    int32_t newest = kNoPage;
  };

  Queue& queue_of(int32_t page) { return queues_[pages_[page].prized ? 1 : 0]; }
  void enqueue(int32_t page);
  void dequeue(int32_t page);

  std::vector<Page> pages_;
  int free_count_;
  std::vector<int32_t> blank_;   // free and unlabelled; the last freed is used first, as its memory is warm
  std::array<Queue, 2> queues_;  // of the free pages with labels
  std::unordered_map<uint64_t, PageId> by_label_;
};

}  // namespace baleen
