#pragma once

#include <nlohmann/json_fwd.hpp>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/ids.h"
#include "text/marked_text.h"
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

// A model's prompt format: a Jinja template, or code. Immutable and safe to use from any thread.
class PromptEncoder {
 public:
  virtual ~PromptEncoder() = default;

  // Both throw BadRequest for a conversation that is malformed or that the format refuses. The client's text
  // is quoted, so a marker in it is spelt out and never becomes a control token.
  virtual MarkedText render(const Chat& chat) const = 0;
  std::vector<TokenId> encode(const Chat& chat) const;

  // The Jinja source in use, or empty.
  virtual std::string chat_template() const = 0;

 protected:
  explicit PromptEncoder(Tokenizer tokenizer) : tokenizer_(std::move(tokenizer)) {}
  const Tokenizer& tokenizer() const { return tokenizer_; }

 private:
  Tokenizer tokenizer_;
};

struct PromptOptions {
  std::optional<std::string> chat_template;  // replaces the model's: a file's path, or the template itself
  std::string default_arguments;  // a JSON object that Chat::arguments overrides key by key, or empty
};

// Throws Error if the template cannot be read or uses syntax that is not supported. For a model with no
// template the result rejects every conversation, saying so.
std::unique_ptr<PromptEncoder> make_prompt_encoder(const Tokenizer& tokenizer,
                                                   const PromptOptions& options = {});

}  // namespace baleen
