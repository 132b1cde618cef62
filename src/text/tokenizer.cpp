#include "text/tokenizer.h"

#include <algorithm>
#include <map>

#include "core/error.h"
#include "core/units.h"
#include "text/bpe/added_tokens.h"
#include "text/bpe/alphabet.h"
#include "text/bpe/merger.h"
#include "text/bpe/nfc.h"
#include "text/bpe/splitter.h"
#include "text/text_file.h"
#include "text/utf8.h"

namespace baleen {
namespace {

constexpr size_t kMaxFileBytes = 128 * kMiB;
constexpr size_t kMaxTextBytes = 256 * kMiB;
constexpr size_t kMaxUnusedIds = 65536;

// Appends the added tokens of `text`, and hands what lies between them to `encode_gap`.
template <class EncodeGap>
void cut_at(const bpe::AddedTokens& added, const MarkedText& text, std::vector<TokenId>& tokens,
            EncodeGap encode_gap) {
  size_t at = 0;
  while (const auto match = added.find(text, at)) {
    if (at < match->begin) encode_gap(at, match->begin);
    tokens.push_back(match->token);
    at = match->end;
  }
  if (at < text.size()) encode_gap(at, text.size());
}

}  // namespace

struct Tokenizer::Tables {
  struct Entry {
    std::string bytes;
    bool special = false;
  };

  Tables(const bpe::Spec& spec, TokenizerConfig given)
      : config(std::move(given)),
        nfc(spec.nfc),
        splitter(spec),
        merger(spec),
        prefix(spec.prefix),
        suffix(spec.suffix) {
    const size_t id_limit = spec.vocabulary.size() + spec.added_tokens.size() + kMaxUnusedIds;
    for (const auto& [token, id] : spec.vocabulary) {
      require(!has_text(id), "model: id {} belongs to two tokens", id);
      define(id, token, id_limit);
    }
    for (bpe::AddedToken token : spec.added_tokens) {
      if (token.normalized && nfc) token.content = bpe::to_nfc(MarkedText(token.content)).str();
      define(token.id, token.content, id_limit).special = token.special;
      added_ids.emplace(token.content, token.id);
      bpe::AddedTokens& group = token.normalized ? added_late : added_early;
      group.add(std::move(token));
    }
    if (config.add_bos_token && prefix.empty()) add_configured(config.bos_token, prefix);
    if (config.add_eos_token && suffix.empty()) add_configured(config.eos_token, suffix);
    for (const auto* ids : {&prefix, &suffix}) {
      for (const TokenId id : *ids) require(has_text(id), "post_processor: there is no token {}", id);
    }
  }

  Entry& define(TokenId id, const std::string& token, size_t id_limit) {
    require(static_cast<size_t>(id) < id_limit, "token id {} is far past the number of tokens", id);
    require(!token.empty(), "token {} is empty", id);
    if (id >= std::ssize(entries)) entries.resize(id + size_t{1});
    entries[id].bytes = bpe::from_alphabet(token).value_or(token);
    return entries[id];
  }

  void add_configured(const std::string& token, std::vector<TokenId>& ids) const {
    if (token.empty()) return;
    const auto id = find(token);
    require(id.has_value(), "there is no token \"{:.60}\", which tokenizer_config.json adds to prompts",
            token);
    ids.push_back(*id);
  }

  bool has_text(TokenId id) const {
    return id >= 0 && id < std::ssize(entries) && !entries[id].bytes.empty();
  }

  std::optional<TokenId> find(std::string_view bytes) const {
    const auto added = added_ids.find(bytes);
    return added != added_ids.end() ? added->second : merger.find(bytes);
  }

  void encode(const MarkedText& text, std::vector<TokenId>& tokens) const {
    if (text.size() > kMaxTextBytes) reject("", "the text is longer than {}", format_bytes(kMaxTextBytes));
    if (!is_utf8(text.str())) reject("", "the text is not valid UTF-8");
    bpe::Merger::Scratch scratch;
    const bpe::Splitter::Sink merge = [&](std::string_view piece) { merger.encode(piece, scratch, tokens); };
    cut_at(added_early, text, tokens, [&](size_t begin, size_t end) {
      const MarkedText gap = nfc ? bpe::to_nfc(text.slice(begin, end)) : text.slice(begin, end);
      cut_at(added_late, gap, tokens, [&](size_t from, size_t to) {
        splitter.split(std::string_view(gap.str()).substr(from, to - from), merge);
      });
    });
  }

  TokenizerConfig config;
  bpe::AddedTokens added_early;  // matched before normalization
  bool nfc;
  bpe::AddedTokens added_late;
  bpe::Splitter splitter;
  bpe::Merger merger;
  std::vector<TokenId> prefix;
  std::vector<TokenId> suffix;
  std::vector<Entry> entries;
  std::map<std::string, TokenId, std::less<>> added_ids;
};

Tokenizer Tokenizer::load(const std::filesystem::path& folder) {
  const auto path = folder / "tokenizer.json";
  if (const auto ranks = folder / "tiktoken.model"; !exists(path) && exists(ranks)) {
    TokenizerConfig config = load_tokenizer_config(folder);
    const std::string text = read_text_file(ranks, kMaxFileBytes);
    try {
      require(std::ranges::count(config.added_tokens, "<|im_middle|>", &bpe::AddedToken::content) > 0,
              "only Kimi's can be read, and tokenizer_config.json does not list its markers");
      const bpe::Spec spec = bpe::parse_tiktoken(text, config.added_tokens);
      return Tokenizer(std::make_shared<const Tables>(spec, std::move(config)));
    } catch (const Error& error) {
      fail("{}: {}", ranks.string(), error.what());
    }
  }
  require(exists(path),
          "{} has no tokenizer.json; name a folder that has one with --tokenizer, or serve token ids with "
          "--skip-tokenizer-init",
          folder.string());
  return {read_text_file(path, kMaxFileBytes), path.string(), load_tokenizer_config(folder)};
}

Tokenizer::Tokenizer(std::string_view json, std::string_view origin, TokenizerConfig config) {
  try {
    tables_ = std::make_shared<const Tables>(bpe::parse_spec(json), std::move(config));
  } catch (const Error& error) {
    fail("{}: {}", origin, error.what());
  }
}

const TokenizerConfig& Tokenizer::config() const { return tables_->config; }
int Tokenizer::size() const { return static_cast<int>(tables_->entries.size()); }
std::span<const TokenId> Tokenizer::prefix() const { return tables_->prefix; }
std::span<const TokenId> Tokenizer::suffix() const { return tables_->suffix; }

std::vector<TokenId> Tokenizer::encode(std::string_view text, bool add_special_tokens) const {
  std::vector<TokenId> tokens;
  if (add_special_tokens) tokens = tables_->prefix;
  tables_->encode(MarkedText(std::string(text)), tokens);
  if (add_special_tokens) tokens.insert(tokens.end(), tables_->suffix.begin(), tables_->suffix.end());
  return tokens;
}

std::vector<TokenId> Tokenizer::encode(const MarkedText& text) const {
  std::vector<TokenId> tokens;
  tables_->encode(text, tokens);
  return tokens;
}

std::string Tokenizer::decode(std::span<const TokenId> tokens, bool skip_special_tokens) const {
  std::string joined;
  for (const TokenId token : tokens) {
    if (!skip_special_tokens || !is_special(token)) joined += bytes(token);
  }
  return repair_utf8(joined);
}

std::string_view Tokenizer::bytes(TokenId token) const {
  return tables_->has_text(token) ? tables_->entries[token].bytes : std::string_view("");
}

bool Tokenizer::is_special(TokenId token) const {
  return tables_->has_text(token) && tables_->entries[token].special;
}

std::optional<TokenId> Tokenizer::find(std::string_view bytes) const { return tables_->find(bytes); }

}  // namespace baleen
