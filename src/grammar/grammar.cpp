#include "grammar/grammar.h"

#include <xgrammar/xgrammar.h>

#include <algorithm>

#include "core/error.h"
#include "core/units.h"
#include "grammar/utf8_sieve.h"

namespace {

// XGrammar has one log for the process, and warns there when it leaves a part of a schema unenforced.
thread_local std::string first_warning;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming,misc-use-internal-linkage): it leaves these two to its user
namespace xgrammar {

[[noreturn]] void LogFatalImpl(const std::string& /*file*/, int /*line*/, const std::string& message) {
  throw std::runtime_error(message);
}

void LogMessageImpl(const std::string& /*file*/, int /*line*/, int /*level*/, const std::string& message) {
  if (first_warning.empty()) first_warning = message;
}

}  // namespace xgrammar
// NOLINTEND(readability-identifier-naming,misc-use-internal-linkage)

namespace baleen {

namespace {

bool is_control(unsigned char c) { return c < ' ' && c != '\n' && c != '\r'; }

bool has(const std::vector<uint32_t>& mask, std::optional<TokenId> token) {
  return token && (mask[*token / 32] >> (*token % 32) & 1) != 0;
}

}  // namespace

// What XGrammar allows and should not.
struct Corrections {
  Utf8Sieve sieve;
  // In a string of bounded length it takes control characters, which JSON does not. That is the one place
  // where it takes a tab and no line feed. Within a character it takes neither, so there they are left out
  // too.
  std::optional<TokenId> tab;
  std::optional<TokenId> line_feed;
  std::vector<TokenId> with_controls;
};

struct CompiledShape {
  xgrammar::CompiledGrammar grammar;
  std::shared_ptr<const Corrections> corrections;
};

Grammars::Grammars(Tokenizer tokenizer, int vocabulary, std::vector<TokenId> end_tokens, ReplySyntax syntax)
    : tokenizer_(std::move(tokenizer)),
      vocabulary_(vocabulary),
      end_tokens_(std::move(end_tokens)),
      syntax_(syntax) {}

Grammars::~Grammars() = default;

void Grammars::sort_vocabulary() {
  constexpr int64_t kCacheBytes = 256 * kMiB;
  std::vector<std::string> texts(vocabulary_);
  std::vector<TokenId> with_controls;
  for (TokenId token = 0; token < vocabulary_; ++token) {
    const std::string_view bytes = tokenizer_.bytes(token);
    // One that opens a string could bring a control character into it unseen.
    if (std::any_of(std::ranges::find(bytes, '"'), bytes.end(), is_control)) continue;
    if (!tokenizer_.is_special(token) || syntax_.needs(bytes)) texts[token] = bytes;
    if (std::ranges::any_of(bytes, is_control)) with_controls.push_back(token);
  }
  corrections_ = std::make_shared<Corrections>(Utf8Sieve(texts), tokenizer_.find("\t"), tokenizer_.find("\n"),
                                               std::move(with_controls));
  const xgrammar::TokenizerInfo info(texts, xgrammar::VocabType::RAW, vocabulary_, end_tokens_);
  compiler_ = std::make_unique<xgrammar::GrammarCompiler>(info, /*max_threads=*/1, /*cache_enabled=*/true,
                                                          kCacheBytes);
}

Grammar Grammars::compile(const std::string& tag, const std::string& param) {
  if (end_tokens_.empty()) reject(param, "{} needs a model with an end token", param);
  std::call_once(sorted_, &Grammars::sort_vocabulary, this);
  try {
    // This step is never cached, so its warnings come every time.
    first_warning.clear();
    const auto read = xgrammar::Grammar::FromStructuralTag(tag);
    if (const auto* error = std::get_if<xgrammar::StructuralTagError>(&read))
      fail("{}", std::visit([](const auto& each) { return std::string(each.what()); }, *error));
    require(first_warning.empty(), "{}", first_warning);
    Grammar grammar = std::make_shared<CompiledShape>(
        compiler_->CompileGrammar(std::get<xgrammar::Grammar>(read)), corrections_);
    Guide(grammar).mask();  // throws if nothing at all fits
    return grammar;
  } catch (const std::exception& error) {
    reject(param, "the schema in {} cannot be enforced: {:.400}", param, error.what());
  }
}

Guide::Guide(const Grammar& grammar)
    : matcher_(std::make_unique<xgrammar::GrammarMatcher>(grammar->grammar)),
      corrections_(grammar->corrections) {}

Guide::Guide(Guide&&) noexcept = default;
Guide& Guide::operator=(Guide&&) noexcept = default;
Guide::~Guide() = default;

bool Guide::advance(TokenId token) {
  if (!corrections_->sieve.allows(within_character_, token) || !matcher_->AcceptToken(token)) return false;
  within_character_ = corrections_->sieve.after(within_character_, token);
  return true;
}

std::vector<uint32_t> Guide::mask() {
  const std::span<const uint32_t> well_formed = corrections_->sieve.mask(within_character_);
  int64_t count = std::ssize(well_formed);
  std::vector<uint32_t> words(count);
  DLTensor view{.data = words.data(),
                .device = {kDLCPU, 0},
                .ndim = 1,
                .dtype = xgrammar::GetBitmaskDLType(),
                .shape = &count};
  matcher_->FillNextTokenBitmask(&view);
  std::ranges::transform(words, well_formed, words.begin(), std::bit_and());
  if (within_character_ != 0 || (has(words, corrections_->tab) && !has(words, corrections_->line_feed))) {
    for (const TokenId token : corrections_->with_controls) words[token / 32] &= ~(1U << (token % 32));
  }
  require(std::ranges::count(words, 0) < count, "no token of this model can continue the structured answer");
  return words;
}

}  // namespace baleen
