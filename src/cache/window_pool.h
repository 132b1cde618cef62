#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "cache/page_stock.h"
#include "core/window.h"

namespace baleen {

// Stands for a run of whole pages of tokens from the start of a prompt. Numbers are never used twice.
enum class Prefix : uint64_t {};

// The consecutive pages that one owner holds of a window's pool.
struct WindowList {
  int first = 0;  // counted from the start of the request
  std::vector<PageId> pages;

  Range held() const { return {first, static_cast<int>(pages.size())}; }
};

// Gives pages back as a request leaves them behind. Until their memory is needed they can be found again by
// the page of the main pool that they lie in, so that a prefix hit has its window too.
class WindowPool {
 public:
  WindowPool(const Window& window, int main_page_size)
      : window_(window), per_main_page_(main_page_size / window.page_size), stock_(window.page_count) {}

  int used_pages() const { return stock_.used_pages(); }

  // Whether a request can go on after these main pages, and the pages with which it does.
  bool covers(std::span<const Prefix> prefixes) const;
  WindowList share(std::span<const Prefix> prefixes);
  // Blank pages for what a request needs of its first `tokens`, and those among a list's.
  WindowList take_tail(int tokens);
  std::vector<PageId> tail(const WindowList& list, int tokens) const;

  void extend(WindowList& list, int tokens);
  // No row before `position` is to come.
  void slide(WindowList& list, int position);
  // The pages that a hit needs at one of the `prized` positions outlast the others.
  void publish(const WindowList& list, int main_page, Prefix prefix, std::span<const int> prized);
  void release(WindowList& list) { drop(list, list.held().count); }

 private:
  Range pages_after(int main_pages) const {
    return window_.pages_before(main_pages * per_main_page_ * window_.page_size);
  }
  uint64_t label_of(Prefix prefix, int page) const {
    return static_cast<uint64_t>(prefix) * per_main_page_ + page % per_main_page_;
  }
  std::optional<PageId> find(std::span<const Prefix> prefixes, int page) const {
    return stock_.find(label_of(prefixes[page / per_main_page_], page));
  }
  void drop(WindowList& list, int count);

  Window window_;
  int per_main_page_;
  PageStock stock_;
};

}  // namespace baleen
