#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "grammar/grammar.h"
#include "request/request.h"
#include "text/detokenizer.h"
#include "text/reply/parser.h"
#include "text/stop_matcher.h"

namespace baleen {

struct Prompt {
  std::vector<TokenId> tokens;
  // Only when the answer is to repeat it: the text, and the character in it at which each token starts.
  std::string echo;
  std::vector<size_t> echo_offsets;
  size_t echo_characters = 0;
};

// The start of a choice, which another server has streamed.
struct SentBefore {
  std::vector<TokenId> tokens;
  bool ended = false;
  // The engine makes these tokens again, for their scores. Otherwise they are the request's forced ones.
  bool regenerate = false;
};

// The grammar of one prompt's choices.
struct Guidance {
  std::string tag;
  std::string param;  // that asked for it
  Grammar grammar;    // once it has been compiled
};

// One of the answers that a request asks for.
struct ChoiceSpec {
  std::shared_ptr<const Prompt> prompt;
  Request request;  // its own prompt is left empty until it is submitted
  std::vector<std::string> stops;
  bool keep_stop = false;  // the text keeps the stop string or stop token that ended it
  bool skip_special_tokens = true;
  bool repeats_prompt = false;  // an earlier choice has the same prompt, which usage counts once
  std::string name;             // SGLang's rid
  SentBefore sent;

  std::optional<ReplyRules> reply;  // if its text is to be parsed
  uint64_t call_seed = 0;           // for its calls' ids
  std::shared_ptr<Guidance> guidance;
};

enum class Ending : uint8_t { kStop, kLength, kAbort };

// "stop", "length" or "abort".
std::string_view to_string(Ending ending);

// A run of a choice's tokens, as one chunk of a stream or the whole answer.
struct Slice {
  size_t begin = 0;
  size_t end = 0;
  bool first = false;
  bool last = false;
};

// An answer as it grows. It decides token by token where it ends, so it is the same however the engine groups
// its updates, and however many tokens arrive after a stop string.
class Choice {
 public:
  // How much there is of each part of the answer: bytes, and calls.
  struct Extent {
    size_t text = 0;
    size_t reasoning = 0;
    size_t calls = 0;
  };

  struct Token {
    ScoredToken score;
    size_t offset = 0;  // the character at which its text starts
    Extent ready;       // could be sent once it had arrived
  };

  // With no tokenizer there is no text. It starts with the tokens that were sent before, without their
  // scores, unless those are to be regenerated.
  Choice(ChoiceSpec spec, size_t index, const Tokenizer* tokenizer);

  // Does nothing once the choice has ended. Throws Conflict if a regenerated token is not the one that was
  // sent.
  void absorb(Update&& update);
  void abort();

  const ChoiceSpec& spec() const { return spec_; }
  const Prompt& prompt() const { return *spec_.prompt; }
  size_t index() const { return index_; }
  int cached_tokens() const { return cached_tokens_; }
  size_t size() const { return tokens_.size(); }
  // Null for the first token, which nothing predicts, and where scores were not asked for or never came.
  const ScoredToken* prompt_score(size_t position) const;

  std::optional<Ending> ending() const { return ending_; }
  std::optional<TokenId> stop_token() const { return stop_token_; }
  const std::optional<std::string>& stop_string() const { return matcher_.match(); }

  Slice whole() const { return {.end = size(), .first = true, .last = ending_.has_value()}; }
  std::span<const Token> tokens(Slice slice) const;
  std::vector<TokenId> token_ids(Slice slice) const;
  // Where the text is parsed, this is its content.
  std::string_view text(Slice slice) const;
  std::string_view reasoning(Slice slice) const;
  // The indices of its calls among `calls()`.
  std::pair<size_t, size_t> calls_in(Slice slice) const { return {before(slice).calls, after(slice).calls}; }
  std::span<const ToolCall> calls() const {
    return parser_ ? parser_->reply().calls : std::span<const ToolCall>();
  }

 private:
  void add(ScoredToken&& score);
  void release(std::string_view piece);
  void keep(std::string_view text);
  void end(Ending ending);
  Extent extent() const;
  Extent before(Slice slice) const { return slice.begin == 0 ? Extent() : tokens_[slice.begin - 1].ready; }
  Extent after(Slice slice) const { return slice.last ? extent() : before({slice.end}); }

  ChoiceSpec spec_;
  size_t index_;
  const Tokenizer* tokenizer_;
  std::optional<Detokenizer> detokenizer_;
  StopMatcher matcher_;

  std::vector<ScoredToken> prompt_scores_;
  std::vector<Token> tokens_;
  std::optional<ReplyParser> parser_;
  std::string text_;  // where there is no parser
  size_t characters_ = 0;
  int cached_tokens_ = 0;
  std::optional<Ending> ending_;
  std::optional<TokenId> stop_token_;
};

struct Usage {
  int64_t prompt_tokens = 0;
  int64_t cached_tokens = 0;
  int64_t completion_tokens = 0;
};

Usage total_usage(std::span<const Choice> choices);

}  // namespace baleen
