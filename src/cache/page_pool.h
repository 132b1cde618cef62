#pragma once

#include <cstdint>
#include <span>
#include <unordered_map>
#include <vector>

#include "core/ids.h"

namespace baleen {

// Stands for a run of whole pages of tokens from the start of a prompt. Numbers are never used twice.
enum class Prefix : uint64_t {};

// The pages that one owner holds, in order of position.
struct PageList {
  std::vector<PageId> pages;
  int published = 0;  // how many of them `prefix` stands for
  Prefix prefix{};
};

// Counts who holds each page, and finds pages again by their tokens. It knows nothing of the device.
//
// A page that nobody holds is free. If it was published it keeps its contents until its memory is needed, the
// longest unused first. A hash only finds a candidate: a hit also needs the same prefix before it and the
// same tokens.
class PagePool {
 public:
  PagePool(int page_count, int page_size);

  int used_pages() const { return static_cast<int>(pages_.size()) - free_count_; }
  int pages_for(int tokens) const;

  // Fills an empty list with room for `tokens` tokens, sharing the pages of the longest published prefix of
  // `reusable`. `list.published` then says how many were shared. Returns false, and changes nothing, if too
  // few pages are free.
  [[nodiscard]] bool open(PageList& list, std::span<const TokenId> reusable, int tokens);
  // Adds pages until the list has room for `tokens`, or returns false and changes nothing.
  [[nodiscard]] bool grow(PageList& list, int tokens);
  // Offers the whole pages among `tokens`, which are the list's first, to later owners.
  void publish(PageList& list, std::span<const TokenId> tokens);
  void release(PageList& list);

  // Lists opened after this share nothing with lists opened before it.
  void forget_prefixes() { root_ = fresh_prefix(); }

 private:
  static constexpr int32_t kNoPage = -1;

  struct Page {
    int32_t holders = 0;
    int32_t previous = kNoPage;  // in the queue of free, published pages
    int32_t next = kNoPage;
    bool published = false;
    uint64_t hash = 0;
    Prefix parent{};
    Prefix prefix{};
    std::vector<TokenId> tokens;
  };

  Prefix fresh_prefix() { return Prefix{next_prefix_++}; }
  int32_t find(Prefix parent, std::span<const TokenId> tokens) const;
  PageId take_free();
  void enqueue(int32_t page);
  void dequeue(int32_t page);

  int page_size_;
  std::vector<Page> pages_;
  int free_count_;
  std::vector<int32_t> blank_;  // free and unpublished; the last freed is used first, as its memory is warm
  int32_t oldest_ = kNoPage;
  int32_t newest_ = kNoPage;
  std::unordered_map<uint64_t, int32_t> by_hash_;
  uint64_t next_prefix_ = 1;
  Prefix root_{};
};

}  // namespace baleen
