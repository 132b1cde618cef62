#include "text/bpe/merger.h"

#include <algorithm>
#include <unordered_set>

#include "core/error.h"
#include "text/bpe/added_tokens.h"
#include "text/bpe/alphabet.h"

namespace baleen::bpe {
namespace {

constexpr int32_t kNone = -1;

uint64_t pair_key(TokenId left, TokenId right) {
  return static_cast<uint64_t>(left) << 32 | static_cast<uint32_t>(right);
}

}  // namespace

Merger::Merger(const Spec& spec) : ignore_merges_(spec.ignore_merges) {
  ids_.reserve(spec.vocabulary.size());
  for (const auto& [token, id] : spec.vocabulary) {
    if (auto bytes = from_alphabet(token)) ids_.emplace(std::move(*bytes), id);
  }
  for (size_t byte = 0; byte < byte_tokens_.size(); ++byte) {
    byte_tokens_[byte] = find(std::string(1, static_cast<char>(byte)));
    require(byte_tokens_[byte] || !spec.replaces_unknown,
            "model: byte {} has no token, and unk_token and byte_fallback are not supported", byte);
  }

  // A marker may be in the vocabulary too, and must not be reachable from here, where quoted text ends up.
  // But one that merges build, and that is not special, is a word like any other.
  std::unordered_set<TokenId> markers;
  std::unordered_set<TokenId> special;
  for (const AddedToken& token : spec.added_tokens) {
    if (is_marker(token)) markers.insert(token.id);
    if (token.special) special.insert(token.id);
  }

  const auto id_of = [&](const std::string& token) {
    const auto bytes = from_alphabet(token);
    const auto id = bytes ? find(*bytes) : std::nullopt;
    require(id.has_value(), "model: a merge needs the token \"{:.60}\", which is not in the vocabulary",
            token);
    return *id;
  };
  merges_.reserve(spec.merges.size());
  int32_t rank = 0;
  for (const auto& [left, right] : spec.merges) {
    const TokenId result = id_of(left + right);
    const Merge merge{.rank = spec.ranked_by_result ? result : rank++, .result = result};
    if (special.contains(merge.result)) continue;
    markers.erase(merge.result);
    merges_[pair_key(id_of(left), id_of(right))] = merge;
  }
  boost::unordered::erase_if(ids_, [&](const auto& entry) { return markers.contains(entry.second); });
}

std::optional<TokenId> Merger::find(std::string_view bytes) const {
  const auto entry = ids_.find(bytes);
  return entry == ids_.end() ? std::nullopt : std::optional(entry->second);
}

const Merger::Merge* Merger::merge_of(TokenId left, TokenId right) const {
  const auto entry = merges_.find(pair_key(left, right));
  return entry == merges_.end() ? nullptr : &entry->second;
}

void Merger::encode(std::string_view piece, Scratch& scratch, std::vector<TokenId>& tokens) const {
  if (const auto whole = ignore_merges_ ? find(piece) : std::nullopt) return tokens.push_back(*whole);

  auto& symbols = scratch.symbols;
  auto& heap = scratch.heap;
  symbols.clear();
  for (const char byte : piece) {
    const auto at = static_cast<int32_t>(symbols.size());
    if (const auto token = byte_tokens_[static_cast<uint8_t>(byte)])
      symbols.push_back({*token, at - 1, at + 1});
  }
  const auto end = static_cast<int32_t>(symbols.size());

  const auto merge_at = [&](int32_t at) {
    const bool has_pair = at != kNone && symbols[at].token != kNone && symbols[at].next != end;
    return has_pair ? merge_of(symbols[at].token, symbols[symbols[at].next].token) : nullptr;
  };
  const auto offer = [&](int32_t at) {
    if (const Merge* merge = merge_at(at)) {
      heap.push_back({.rank = merge->rank, .at = at});
      std::ranges::push_heap(heap, std::greater{});
    }
  };

  for (int32_t at = 0; at < end; ++at) offer(at);
  while (!heap.empty()) {
    std::ranges::pop_heap(heap, std::greater{});
    const auto [rank, at] = heap.back();
    heap.pop_back();
    const Merge* merge = merge_at(at);
    if (merge == nullptr || merge->rank != rank) continue;  // one of the two has since joined another

    auto& left = symbols[at];
    auto& right = symbols[left.next];
    left.token = merge->result;
    left.next = right.next;
    right.token = kNone;
    if (left.next != end) symbols[left.next].previous = at;
    offer(left.previous);
    offer(at);
  }
  for (int32_t at = 0; at != end; at = symbols[at].next) tokens.push_back(symbols[at].token);
}

}  // namespace baleen::bpe
