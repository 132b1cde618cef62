#include "server/choice.h"

#include <algorithm>
#include <utility>

#include "server/errors.h"
#include "text/utf8.h"

namespace baleen {

std::string_view to_string(Ending ending) {
  return ending == Ending::kStop ? "stop" : ending == Ending::kLength ? "length" : "abort";
}

Choice::Choice(ChoiceSpec spec, size_t index, const Tokenizer* tokenizer)
    : spec_(std::move(spec)), index_(index), tokenizer_(tokenizer), matcher_(spec_.stops, spec_.keep_stop) {
  if (tokenizer) detokenizer_.emplace(*tokenizer, /*skip_special_tokens=*/false);
  if (spec_.reply) parser_.emplace(*spec_.reply);
  if (spec_.sent.regenerate) return;
  const int most = spec_.request.max_tokens;
  for (const TokenId token : spec_.sent.tokens) {
    if (!ending_ && most > 0) add({.token = token});
  }
  if (spec_.sent.ended && !ending_) end(most == 0 ? Ending::kLength : Ending::kAbort);
}

void Choice::absorb(Update&& update) {
  if (ending_) return;
  cached_tokens_ = std::max(cached_tokens_, update.cached_tokens);
  if (!update.prompt_scores.empty()) prompt_scores_ = std::move(update.prompt_scores);
  for (ScoredToken& score : update.tokens) {
    if (const std::vector<TokenId>& sent = spec_.sent.tokens;
        size() < sent.size() && sent[size()] != score.token) {
      throw Conflict(
          fmt::format("choice {} cannot be resumed: its token {} was {}, and this server makes it {}", index_,
                      size(), sent[size()], score.token));
    }
    add(std::move(score));
    if (ending_) return;
  }
  if (!update.finish) return;
  end(update.finish == Finish::kStop     ? Ending::kStop
      : update.finish == Finish::kLength ? Ending::kLength
                                         : Ending::kAbort);
}

void Choice::abort() {
  if (!ending_) end(Ending::kAbort);
}

void Choice::add(ScoredToken&& score) {
  const TokenId token = score.token;
  const std::vector<TokenId>& stop_tokens = spec_.request.stop_tokens;
  const bool is_stop = std::ranges::find(stop_tokens, token) != stop_tokens.end();
  tokens_.push_back({.score = std::move(score), .offset = characters_});
  const bool skipped = detokenizer_ && spec_.skip_special_tokens && tokenizer_->is_special(token) &&
                       !(spec_.reply && spec_.reply->syntax.needs(tokenizer_->bytes(token)));
  if (detokenizer_ && !skipped && (!is_stop || spec_.keep_stop)) release(detokenizer_->push(token));

  if (is_stop) stop_token_ = token;
  if (is_stop || matcher_.match() || (!calls().empty() && spec_.reply->one_call)) {
    end(Ending::kStop);
  } else if (std::ssize(tokens_) >= spec_.request.max_tokens) {
    end(Ending::kLength);
  }
  tokens_.back().ready = extent();
}

void Choice::release(std::string_view piece) {
  characters_ += count_characters(piece);
  // Like a stop token, a stop string counts only after min_tokens.
  std::ssize(tokens_) <= spec_.request.min_tokens ? keep(piece) : keep(matcher_.push(piece));
}

void Choice::keep(std::string_view text) {
  if (parser_) return parser_->push(text);
  text_ += text;
}

Choice::Extent Choice::extent() const {
  if (!parser_) return {text_.size()};
  const ParsedReply& reply = parser_->reply();
  return {reply.content.size(), reply.reasoning.size(), reply.calls.size()};
}

void Choice::end(Ending ending) {
  if (detokenizer_) release(detokenizer_->finish());
  if (!matcher_.match()) keep(matcher_.finish());
  if (parser_) parser_->finish(/*by_model=*/stop_token_.has_value());
  ending_ = matcher_.match() ? Ending::kStop : ending;
}

const ScoredToken* Choice::prompt_score(size_t position) const {
  return position > 0 && position <= prompt_scores_.size() ? &prompt_scores_[position - 1] : nullptr;
}

std::span<const Choice::Token> Choice::tokens(Slice slice) const {
  return std::span(tokens_).subspan(slice.begin, slice.end - slice.begin);
}

std::vector<TokenId> Choice::token_ids(Slice slice) const {
  std::vector<TokenId> ids;
  ids.reserve(slice.end - slice.begin);
  for (const Token& token : tokens(slice)) ids.push_back(token.score.token);
  return ids;
}

std::string_view Choice::text(Slice slice) const {
  const std::string_view all = parser_ ? parser_->reply().content : text_;
  return all.substr(0, after(slice).text).substr(before(slice).text);
}

std::string_view Choice::reasoning(Slice slice) const {
  if (!parser_) return {};
  return std::string_view(parser_->reply().reasoning)
      .substr(0, after(slice).reasoning)
      .substr(before(slice).reasoning);
}

Usage total_usage(std::span<const Choice> choices) {
  Usage usage;
  for (const Choice& choice : choices) {
    usage.completion_tokens += static_cast<int64_t>(choice.size());
    if (choice.spec().repeats_prompt) continue;
    usage.prompt_tokens += std::ssize(choice.prompt().tokens);
    usage.cached_tokens += choice.cached_tokens();
  }
  return usage;
}

}  // namespace baleen
