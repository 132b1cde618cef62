#pragma once

#include <nlohmann/json_fwd.hpp>

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/ids.h"
#include "text/marked_text.h"
#include "text/reply/syntax.h"
#include "text/tokenizer.h"

namespace baleen {

// A conversation as the client sent it. Key order shows in prompts, hence ordered_json.
struct Chat {
  // An array of {role, content, ...}. Content is a string, null, or a list of text parts, which are joined
  // with line feeds.
  const nlohmann::ordered_json& messages;
  // An object of further variables (chat_template_kwargs, and `tools` or `documents`), JSON's null, or
  // nullptr.
  const nlohmann::ordered_json* arguments = nullptr;
  bool add_generation_prompt = true;
  bool continue_final_message = false;  // leave the last message open; needs add_generation_prompt off
  bool add_special_tokens = false;      // add the tokenizer's BOS, unless the format has already written it
};

// What a format expects of a conversation with tools, and how its model answers.
struct Habits {
  ReplySyntax reply;
  bool shows_tools = false;
  bool arguments_as_text = false;  // a past call's; otherwise they are an object
  bool calls_need_null = false;    // past calls are shown only in a message with no content
};

struct PromptOptions;

// A model's prompt format: a Jinja template, or code. Immutable and safe to use from any thread.
class PromptEncoder {
 public:
  virtual ~PromptEncoder() = default;

  // Both throw BadRequest for a conversation that is malformed or that the format refuses. The client's text
  // is quoted, so a marker in it is spelt out and never becomes a control token.
  virtual MarkedText render(const Chat& chat) const = 0;
  std::vector<TokenId> encode(const Chat& chat) const {
    return encode(render(chat), chat.add_special_tokens);
  }
  std::vector<TokenId> encode(const MarkedText& prompt, bool add_special_tokens) const;

  const Habits& habits() const { return habits_; }
  Opening opening_of(const Chat& chat, const MarkedText& prompt) const;

  // The template, or the encoder that its texts came from. Empty if the model has no format.
  const std::string& source() const { return source_; }

  // The Jinja source in use, or empty.
  virtual std::string chat_template() const = 0;

 protected:
  PromptEncoder(Tokenizer tokenizer, std::string source)
      : tokenizer_(std::move(tokenizer)), source_(std::move(source)) {}
  const Tokenizer& tokenizer() const { return tokenizer_; }

 private:
  friend std::unique_ptr<PromptEncoder> make_prompt_encoder(const Tokenizer&, const PromptOptions&);

  Tokenizer tokenizer_;
  std::string source_;
  Habits habits_;
};

struct PromptOptions {
  std::optional<std::string> chat_template;  // replaces the model's: a file's path, or the template itself
  std::string default_arguments;  // a JSON object that Chat::arguments overrides key by key, or empty

  // Where the tokenizer came from. DeepSeek's encoder there is used, unless a template is given.
  std::filesystem::path folder;
  std::optional<CallSyntax> encoder;  // V3.2's or V4's, which must then be there; or kNone for the template

  // By default these follow from the format.
  std::optional<CallSyntax> calls;
  std::optional<bool> reasons;
};

// Throws Error if the template cannot be read or uses syntax that is not supported. For a model with no
// template the result rejects every conversation, saying so.
std::unique_ptr<PromptEncoder> make_prompt_encoder(const Tokenizer& tokenizer,
                                                   const PromptOptions& options = {});

}  // namespace baleen
