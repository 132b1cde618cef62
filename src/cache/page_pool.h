#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "cache/window_pool.h"

namespace baleen {

// The pages that one owner holds, in order of position.
struct PageList {
  std::vector<PageId> pages;
  int published = 0;  // how many of them `prefix` stands for
  Prefix prefix{};
  std::vector<WindowList> windows;
  // Where a later prompt is likeliest to part from this one: where this did from earlier ones, and at its
  // end.
  std::array<int, 3> forks = {};
};

// Deals out a group's pages, and finds them again by their tokens. It knows nothing of the device.
//
// A hash only finds a candidate: a hit also needs the same prefix before it and the same tokens.
class PagePool {
 public:
  struct Shape {
    int page_count = 0;
    int page_size = 0;
    std::vector<Window> windows;
    int most_owners = 0;  // that the windows have room for
    int lookahead = 0;    // a page's contents depend on so many of the tokens after it
  };

  explicit PagePool(const Shape& shape);

  int used_pages() const { return stock_.used_pages(); }
  int used_window_pages() const;

  // Fills an empty list with room for `tokens` tokens, sharing the pages of the longest published prefix of
  // `reusable` whose windows are still there. `list.published` then says how many were shared. If the first
  // `fetched` tokens are to come from elsewhere, the windows are blank and begin where those end. Returns
  // false, and changes nothing, if too few pages are free.
  [[nodiscard]] bool open(PageList& list, std::span<const TokenId> reusable, int tokens, int fetched = 0);
  // Adds pages until the list has room for `tokens`, or returns false and changes nothing.
  [[nodiscard]] bool grow(PageList& list, int tokens);
  // The windows move on apart from that, as rows are scheduled.
  void extend_windows(PageList& list, int tokens);
  void slide_windows(PageList& list, int position);
  // Offers the whole pages among `tokens`, which are the list's first, to later owners.
  void publish(PageList& list, std::span<const TokenId> tokens);
  void release(PageList& list);

  // For each pool, the pages that hold what a request needs of its first `tokens`.
  PoolPages pages_of(const PageList& list, int tokens) const;

  // Lists opened after this share nothing with lists opened before it.
  void forget_prefixes() { root_ = fresh_prefix(); }

 private:
  struct Contents {
    Prefix parent{};
    Prefix prefix{};
    std::vector<TokenId> tokens;
  };

  Prefix fresh_prefix() { return Prefix{next_prefix_++}; }
  int whole_pages(std::span<const TokenId> tokens) const;
  std::span<const TokenId> tokens_of(int page, std::span<const TokenId> tokens) const;
  std::optional<PageId> find(Prefix parent, std::span<const TokenId> tokens) const;
  const Contents& contents(PageId page) const { return contents_[static_cast<size_t>(page)]; }

  Shape shape_;
  PageStock stock_;
  std::vector<Contents> contents_;
  std::vector<WindowPool> windows_;
  int window_owners_ = 0;
  uint64_t next_prefix_ = 1;
  Prefix root_{};
};

}  // namespace baleen
