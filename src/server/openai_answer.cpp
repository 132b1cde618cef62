#include "server/openai_answer.h"

#include <fmt/format.h>

#include "core/arithmetic.h"
#include "server/json_writer.h"
#include "server/logprobs.h"
#include "text/utf8.h"

namespace baleen {
namespace {

void write_usage(JsonWriter& out, const Usage& usage) {
  out.key("usage").begin_object();
  out.field("prompt_tokens", usage.prompt_tokens).field("completion_tokens", usage.completion_tokens);
  out.field("total_tokens", usage.prompt_tokens + usage.completion_tokens);
  out.key("prompt_tokens_details").begin_object().field("cached_tokens", usage.cached_tokens).end_object();
  out.end_object();
}

// The envelope that both routes share.
class OpenAiFormat : public AnswerFormat {
 public:
  explicit OpenAiFormat(OpenAiOptions options) : options_(std::move(options)) {}

  std::string whole(std::span<const Choice> choices) const final {
    JsonWriter out = begin(/*streamed=*/false);
    for (const Choice& choice : choices) write_choice(out, choice, choice.whole(), /*streamed=*/false);
    out.end_array();
    write_beside_choices(out, choices.front());
    write_usage(out, total_usage(choices));
    write_receipt(out, options_.receipt, choices);
    return out.end_object().take();
  }

  std::string chunk(const Choice& choice, Slice slice) const final {
    JsonWriter out = begin(/*streamed=*/true);
    write_choice(out, choice, slice, /*streamed=*/true);
    out.end_array();
    if (slice.first) write_beside_choices(out, choice);
    if (options_.running_usage) {
      write_usage(out, {.prompt_tokens = std::ssize(choice.prompt().tokens),
                        .cached_tokens = choice.cached_tokens(),
                        .completion_tokens = static_cast<int64_t>(slice.end)});
    }
    return out.end_object().take();
  }

  std::optional<std::string> last_chunk(std::span<const Choice> choices) const final {
    if (!options_.final_usage) return std::nullopt;
    JsonWriter out = begin(/*streamed=*/true);
    write_usage(out.end_array(), total_usage(choices));
    return out.end_object().take();
  }

 protected:
  virtual std::string_view object(bool streamed) const = 0;
  virtual void write_content(JsonWriter& out, const Choice& choice, Slice slice, bool streamed) const = 0;
  virtual void write_logprobs(JsonWriter& out, const Choice& choice, Slice slice) const = 0;
  virtual void write_beside_choices(JsonWriter&, const Choice&) const {}

  const OpenAiOptions& options() const { return options_; }

  std::string_view bytes(TokenId token) const {
    return options_.tokenizer ? options_.tokenizer->bytes(token) : std::string_view();
  }

  // Tokens are keys in top_logprobs, so those that are part of a character must not all read U+FFFD.
  std::string spell(TokenId token) const {
    const std::string_view text = bytes(token);
    if (options_.tokens_as_ids || text.empty()) return fmt::format("token_id:{}", token);
    if (is_utf8(text)) return std::string(text);
    std::string spelt = "bytes:";
    for (const char byte : text) spelt += fmt::format("\\x{:02x}", static_cast<unsigned char>(byte));
    return spelt;
  }

  std::string text(const Choice& choice, Slice slice) const {
    return std::string(slice.first ? choice.prompt().echo : "").append(choice.text(slice));
  }

  // vLLM's additions that concern the prompt.
  void write_prompt_details(JsonWriter& out, const Choice& choice) const {
    if (options_.prompt_token_ids) out.field("prompt_token_ids", choice.prompt().tokens);
    if (!options_.prompt_logprobs) return;
    out.key("prompt_logprobs").begin_array();
    for (size_t position = 0; position < choice.prompt().tokens.size(); ++position) {
      write_prompt_score(out, choice.prompt_score(position));
    }
    out.end_array();
  }

 private:
  JsonWriter begin(bool streamed) const {
    JsonWriter out;
    out.begin_object()
        .field("id", options_.id)
        .field("object", object(streamed))
        .field("created", options_.created);
    out.field("model", options_.model).key("choices").begin_array();
    return out;
  }

  void write_choice(JsonWriter& out, const Choice& choice, Slice slice, bool streamed) const {
    out.begin_object().field("index", choice.index());
    write_content(out, choice, slice, streamed);
    out.key("logprobs");
    if (options_.logprobs) {
      write_logprobs(out, choice, slice);
    } else {
      out.value(nullptr);
    }
    const bool called = choice.ending() == Ending::kStop && !choice.calls().empty();
    out.field("finish_reason",
              slice.last ? std::optional(called ? "tool_calls" : to_string(*choice.ending())) : std::nullopt);
    if (slice.last) write_stop_reason(out.key("stop_reason"), choice);
    if (options_.token_ids) out.field("token_ids", choice.token_ids(slice));
    out.end_object();
  }

  // As in vLLM: which of the request's own stops ended the choice, or null.
  JsonWriter& write_stop_reason(JsonWriter& out, const Choice& choice) const {
    if (choice.stop_string()) return out.value(choice.stop_string());
    const std::optional<TokenId> token = choice.stop_token();
    return token && std::ranges::count(options_.end_tokens, *token) == 0 ? out.value(token)
                                                                         : out.value(nullptr);
  }

  void write_prompt_score(JsonWriter& out, const ScoredToken* score) const {
    if (!score) {
      out.value(nullptr);
      return;
    }
    const auto entry = [&](TokenId token, float logprob, int rank) {
      out.key(std::to_string(token)).begin_object().field("logprob", reportable(logprob)).field("rank", rank);
      out.field("decoded_token", spell(token)).end_object();
    };
    out.begin_object();
    entry(score->token, score->logprob, score->rank);
    int rank = 0;
    for (const TokenLogprob& other : alternatives(*score, *options_.prompt_logprobs)) {
      ++rank;
      if (other.token != score->token) entry(other.token, other.logprob, rank);
    }
    out.end_object();
  }

  OpenAiOptions options_;
};

class CompletionFormat final : public OpenAiFormat {
 public:
  using OpenAiFormat::OpenAiFormat;

 private:
  struct Position {
    TokenId token = 0;
    const ScoredToken* score = nullptr;
    size_t offset = 0;
  };

  std::string_view object(bool) const override { return "text_completion"; }

  void write_content(JsonWriter& out, const Choice& choice, Slice slice, bool) const override {
    out.field("text", text(choice, slice));
    if (slice.first) write_prompt_details(out, choice);
  }

  void write_logprobs(JsonWriter& out, const Choice& choice, Slice slice) const override {
    const std::vector<Position> all = positions(choice, slice);
    out.begin_object().key("tokens").begin_array();
    for (const Position& at : all) out.value(spell(at.token));
    out.end_array().key("token_logprobs").begin_array();
    for (const Position& at : all) at.score ? out.value(reportable(at.score->logprob)) : out.value(nullptr);
    out.end_array().key("top_logprobs").begin_array();
    for (const Position& at : all) at.score ? write_top(out, *at.score) : out.value(nullptr);
    out.end_array().key("text_offset").begin_array();
    for (const Position& at : all) out.value(at.offset);
    out.end_array().end_object();
  }

  std::vector<Position> positions(const Choice& choice, Slice slice) const {
    const Prompt& prompt = choice.prompt();
    std::vector<Position> all;
    for (size_t i = 0; options().echo && slice.first && i < prompt.tokens.size(); ++i) {
      const size_t offset = prompt.echo_offsets.empty() ? 0 : prompt.echo_offsets[i];
      all.push_back({prompt.tokens[i], choice.prompt_score(i), offset});
    }
    for (const Choice::Token& token : choice.tokens(slice)) {
      all.push_back({token.score.token, &token.score, prompt.echo_characters + token.offset});
    }
    return all;
  }

  // The likeliest, and the token itself if it is not among them. If two are spelt alike, the likelier stays.
  JsonWriter& write_top(JsonWriter& out, const ScoredToken& score) const {
    std::vector<std::string> keys;
    const auto entry = [&](TokenId token, float logprob) {
      std::string key = spell(token);
      if (std::ranges::find(keys, key) != keys.end()) return;
      out.field(key, reportable(logprob));
      keys.push_back(std::move(key));
    };
    out.begin_object();
    for (const TokenLogprob& other : alternatives(score, *options().logprobs))
      entry(other.token, other.logprob);
    entry(score.token, score.logprob);
    return out.end_object();
  }
};

class ChatFormat final : public OpenAiFormat {
 public:
  using OpenAiFormat::OpenAiFormat;

 private:
  std::string_view object(bool streamed) const override {
    return streamed ? "chat.completion.chunk" : "chat.completion";
  }

  // The role goes with the first token. Sent ahead of it, benchmarks would time it as that token.
  void write_content(JsonWriter& out, const Choice& choice, Slice slice, bool streamed) const override {
    out.key(streamed ? "delta" : "message").begin_object();
    if (slice.first) out.field("role", "assistant");
    const std::string content = text(choice, slice);
    const auto [first, end] = choice.calls_in(slice);
    out.field("content", content.empty() && first < end ? std::nullopt : std::optional(content));
    // The peers' clients read one name or the other.
    if (const std::string_view reasoning = choice.reasoning(slice); !reasoning.empty())
      out.field("reasoning", reasoning).field("reasoning_content", reasoning);
    if (first < end) out.key("tool_calls").begin_array();
    for (size_t index = first; index < end; ++index) write_call(out, choice, index, streamed);
    if (first < end) out.end_array();
    out.end_object();
  }

  static void write_call(JsonWriter& out, const Choice& choice, size_t index, bool streamed) {
    const ToolCall& call = choice.calls()[index];
    out.begin_object();
    if (streamed) out.field("index", index);
    out.field("id", call.id.empty() ? fmt::format("call_{:016x}", mix64(choice.spec().call_seed + index))
                                    : call.id);
    out.field("type", "function").key("function").begin_object();
    out.field("name", call.name).field("arguments", call.arguments).end_object().end_object();
  }

  void write_logprobs(JsonWriter& out, const Choice& choice, Slice slice) const override {
    out.begin_object().key("content").begin_array();
    for (const Choice::Token& token : choice.tokens(slice)) {
      begin_entry(out, token.score.token, token.score.logprob).key("top_logprobs").begin_array();
      for (const TokenLogprob& other : alternatives(token.score, *options().logprobs)) {
        begin_entry(out, other.token, other.logprob).end_object();
      }
      out.end_array().end_object();
    }
    out.end_array().end_object();
  }

  void write_beside_choices(JsonWriter& out, const Choice& choice) const override {
    write_prompt_details(out, choice);
  }

  JsonWriter& begin_entry(JsonWriter& out, TokenId token, float logprob) const {
    out.begin_object().field("token", spell(token)).field("logprob", reportable(logprob));
    out.key("bytes").begin_array();
    for (const char byte : bytes(token)) out.value(static_cast<unsigned char>(byte));
    return out.end_array();
  }
};

}  // namespace

std::unique_ptr<AnswerFormat> completion_format(OpenAiOptions options) {
  return std::make_unique<CompletionFormat>(std::move(options));
}

std::unique_ptr<AnswerFormat> chat_format(OpenAiOptions options) {
  return std::make_unique<ChatFormat>(std::move(options));
}

}  // namespace baleen
