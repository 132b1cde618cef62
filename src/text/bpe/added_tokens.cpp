#include "text/bpe/added_tokens.h"

#include <utf8proc.h>

#include "text/utf8.h"

namespace baleen::bpe {
namespace {

bool is_word(char32_t character) {
  const auto category = utf8proc_category(static_cast<utf8proc_int32_t>(character));
  // The categories run: letters, marks, decimal digits, letter-like numbers.
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
         category == UTF8PROC_CATEGORY_PC || character == U'\u200C' || character == U'\u200D';
}

bool touches_word(std::string_view text, size_t begin, size_t end) {
  return (begin > 0 && is_word(previous_character(text, begin))) ||
         (end < text.size() && is_word(next_character(text, end)));
}

size_t skip_space(std::string_view text, size_t at) {
  for (size_t next = at; next < text.size() && is_white_space(next_character(text, next));) at = next;
  return at;
}

size_t skip_space_back(std::string_view text, size_t at, size_t limit) {
  for (size_t next = at; next > limit && is_white_space(previous_character(text, next));) at = next;
  return at;
}

}  // namespace

bool is_marker(const AddedToken& token) {
  return token.special ||
         (count_characters(token.content) > 1 && skip_space(token.content, 0) < token.content.size());
}

std::optional<uint32_t> AddedTokens::child(uint32_t node, char byte) const {
  for (const auto& [label, next] : trie_[node].children) {
    if (label == byte) return next;
  }
  return std::nullopt;
}

void AddedTokens::add(AddedToken token) {
  uint32_t node = 0;
  for (const char byte : token.content) {
    if (!child(node, byte)) {
      trie_[node].children.emplace_back(byte, trie_.size());
      trie_.emplace_back();
    }
    node = *child(node, byte);
  }
  trie_[node].token = tokens_.size();
  tokens_.push_back(std::move(token));
}

const AddedToken* AddedTokens::longest_at(const MarkedText& text, size_t at) const {
  const AddedToken* longest = nullptr;
  std::optional<uint32_t> node = 0;
  for (size_t end = at; end < text.size() && (node = child(*node, text.str()[end++]));) {
    const auto index = trie_[*node].token;
    if (index && !(text.any_quoted(at, end) && is_marker(tokens_[*index]))) longest = &tokens_[*index];
  }
  return longest;
}

std::optional<AddedTokens::Match> AddedTokens::find(const MarkedText& text, size_t from) const {
  if (tokens_.empty()) return std::nullopt;
  for (size_t at = from; at < text.size();) {
    const AddedToken* token = longest_at(text, at);
    const size_t end = at + (token != nullptr ? token->content.size() : 1);
    if (token != nullptr && !(token->single_word && touches_word(text.str(), at, end))) {
      return Match{.token = token->id,
                   .begin = token->lstrip ? skip_space_back(text.str(), at, from) : at,
                   .end = token->rstrip ? skip_space(text.str(), end) : end};
    }
    at = end;
  }
  return std::nullopt;
}

}  // namespace baleen::bpe
