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

struct CompiledShape {
  xgrammar::CompiledGrammar grammar;
  std::shared_ptr<const Utf8Sieve> sieve;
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
  for (TokenId token = 0; token < vocabulary_; ++token) {
    const std::string_view bytes = tokenizer_.bytes(token);
    if (!tokenizer_.is_special(token) || syntax_.needs(bytes)) texts[token] = bytes;
  }
  sieve_ = std::make_shared<Utf8Sieve>(texts);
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
    return std::make_shared<CompiledShape>(compiler_->CompileGrammar(std::get<xgrammar::Grammar>(read)),
                                           sieve_);
  } catch (const std::exception& error) {
    reject(param, "the schema in {} cannot be enforced: {:.400}", param, error.what());
  }
}

Guide::Guide(const Grammar& grammar)
    : matcher_(std::make_unique<xgrammar::GrammarMatcher>(grammar->grammar)), sieve_(grammar->sieve) {}

Guide::Guide(Guide&&) noexcept = default;
Guide& Guide::operator=(Guide&&) noexcept = default;
Guide::~Guide() = default;

bool Guide::advance(TokenId token) {
  if (!sieve_->allows(within_character_, token) || !matcher_->AcceptToken(token)) return false;
  within_character_ = sieve_->after(within_character_, token);
  return true;
}

std::vector<uint32_t> Guide::mask() {
  const std::span<const uint32_t> well_formed = sieve_->mask(within_character_);
  int64_t count = std::ssize(well_formed);
  std::vector<uint32_t> words(count);
  DLTensor view{.data = words.data(),
                .device = {kDLCPU, 0},
                .ndim = 1,
                .dtype = xgrammar::GetBitmaskDLType(),
                .shape = &count};
  matcher_->FillNextTokenBitmask(&view);
  std::ranges::transform(words, well_formed, words.begin(), std::bit_and());
  require(std::ranges::count(words, 0) < count, "no token of this model can continue the structured answer");
  return words;
}

}  // namespace baleen
