#include "grammar/grammar.h"

#include <xgrammar/xgrammar.h>

#include <algorithm>

#include "core/arithmetic.h"
#include "core/error.h"
#include "core/units.h"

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
    return std::make_shared<const xgrammar::CompiledGrammar>(
        compiler_->CompileGrammar(std::get<xgrammar::Grammar>(read)));
  } catch (const std::exception& error) {
    reject(param, "the schema in {} cannot be enforced: {:.400}", param, error.what());
  }
}

Guide::Guide(const Grammar& grammar)
    : matcher_(std::make_unique<xgrammar::GrammarMatcher>(*grammar)),
      vocabulary_(grammar->GetTokenizerInfo().GetVocabSize()) {}

Guide::Guide(Guide&&) noexcept = default;
Guide& Guide::operator=(Guide&&) noexcept = default;
Guide::~Guide() = default;

bool Guide::advance(TokenId token) { return matcher_->AcceptToken(token); }

std::vector<uint32_t> Guide::mask() {
  int64_t count = ceil_div(vocabulary_, 32);
  std::vector<uint32_t> words(count);
  DLTensor view{.data = words.data(),
                .device = {kDLCPU, 0},
                .ndim = 1,
                .dtype = xgrammar::GetBitmaskDLType(),
                .shape = &count};
  matcher_->FillNextTokenBitmask(&view);
  words.back() &= ~uint32_t{0} >> (32 * count - vocabulary_);
  require(std::ranges::count(words, 0) < count, "no token of this model can continue the structured answer");
  return words;
}

}  // namespace baleen
