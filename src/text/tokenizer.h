#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/ids.h"
#include "text/marked_text.h"
#include "text/tokenizer_config.h"

namespace baleen {

// Byte-level BPE, from a tokenizer.json or Kimi's tiktoken.model. It is immutable and safe to use from any
// thread, and copies are cheap: they share the tables.
class Tokenizer {
 public:
  // Both throw Error, naming the file and whatever in it is damaged or not supported.
  static Tokenizer load(const std::filesystem::path& folder);
  Tokenizer(std::string_view json, std::string_view origin, TokenizerConfig config = {});

  const TokenizerConfig& config() const;
  // One more than the largest id. A model's tables may have more rows.
  int size() const;

  // Marker text becomes its token. `add_special_tokens` adds what the model wants around a plain prompt,
  // usually BOS or nothing. Throws BadRequest if the text is not UTF-8.
  std::vector<TokenId> encode(std::string_view text, bool add_special_tokens) const;
  // Adds nothing, and spells out a marker that is wholly or partly quoted.
  std::vector<TokenId> encode(const MarkedText& text) const;
  // The tokens that `add_special_tokens` puts before and after.
  std::span<const TokenId> prefix() const;
  std::span<const TokenId> suffix() const;

  // Always valid UTF-8, and equal to what a Detokenizer gives piece by piece.
  std::string decode(std::span<const TokenId> tokens, bool skip_special_tokens) const;

  // May be part of a character. Empty for any id that has no text, in range or not.
  std::string_view bytes(TokenId token) const;
  bool has_text(TokenId token) const { return !bytes(token).empty(); }
  bool is_special(TokenId token) const;
  // The token with exactly these bytes.
  std::optional<TokenId> find(std::string_view bytes) const;

 private:
  struct Tables;
  explicit Tokenizer(std::shared_ptr<const Tables> tables) : tables_(std::move(tables)) {}

  std::shared_ptr<const Tables> tables_;
};

}  // namespace baleen
