#pragma once

// Which tokens may come next in a structured answer. XGrammar works that out.

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "text/reply/syntax.h"
#include "text/tokenizer.h"

namespace xgrammar {
class GrammarCompiler;
class GrammarMatcher;
}  // namespace xgrammar

namespace baleen {

struct Corrections;
struct CompiledShape;
using Grammar = std::shared_ptr<const CompiledShape>;

// Compiles for one model, and remembers the latest. Any thread may call it.
class Grammars {
 public:
  // No grammar allows a special token, but for an end token at its end and those that `syntax` needs.
  Grammars(Tokenizer tokenizer, int vocabulary, std::vector<TokenId> end_tokens, ReplySyntax syntax);
  ~Grammars();

  // Takes a structural_tag. It may take seconds. Throws BadRequest, for `param`.
  Grammar compile(const std::string& tag, const std::string& param);

 private:
  void sort_vocabulary();

  Tokenizer tokenizer_;
  int vocabulary_;
  std::vector<TokenId> end_tokens_;
  ReplySyntax syntax_;
  std::once_flag sorted_;  // at the first use, so that it does not slow the start
  std::unique_ptr<xgrammar::GrammarCompiler> compiler_;
  std::shared_ptr<const Corrections> corrections_;
};

// Follows one answer through a grammar.
class Guide {
 public:
  explicit Guide(const Grammar& grammar);
  Guide(Guide&&) noexcept;
  Guide& operator=(Guide&&) noexcept;
  ~Guide();

  // Returns false, and stays where it is, if the token may not come next.
  bool advance(TokenId token);
  // Bit t % 32 of word t / 32 says whether token t may. Throws Error if none may.
  std::vector<uint32_t> mask();

 private:
  std::unique_ptr<xgrammar::GrammarMatcher> matcher_;
  std::shared_ptr<const Corrections> corrections_;
  uint8_t within_character_ = 0;
};

}  // namespace baleen
