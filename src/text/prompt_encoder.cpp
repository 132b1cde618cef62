#include "text/prompt_encoder.h"

#include <algorithm>
#include <filesystem>

#include "text/chat_values.h"
#include "text/jinja/builtins.h"
#include "text/jinja/render.h"
#include "text/jinja/strings.h"
#include "text/text_file.h"

namespace baleen {
namespace {

// To leave the last message open, this is added to it and the prompt is cut where it turns up. Its last
// character shows whether the template trims messages.
constexpr std::string_view kOpenEnd = "\uFDD0continue\uFDD1 ";

MarkedText cut_at_open_end(const MarkedText& prompt) {
  const size_t at = prompt.str().rfind(kOpenEnd.substr(0, kOpenEnd.size() - 1));
  if (at == std::string::npos) {
    reject("continue_final_message",
           "the chat template leaves out the final message, so it cannot be continued");
  }
  const std::string_view text = prompt.str();
  const bool trims = !text.substr(at).starts_with(kOpenEnd);
  return prompt.slice(0, trims ? jinja::strip(text.substr(0, at), jinja::Ends::kRight).size() : at);
}

class TemplateEncoder final : public PromptEncoder {
 public:
  TemplateEncoder(const Tokenizer& tokenizer, std::string source, jinja::Dict defaults)
      : PromptEncoder(tokenizer),
        source_(std::move(source)),
        program_(jinja::parse(source_)),
        defaults_(std::move(defaults)) {
    const TokenizerConfig& config = tokenizer.config();
    for (const auto& [name, token] : {std::pair{"bos_token", &config.bos_token},
                                      {"eos_token", &config.eos_token},
                                      {"pad_token", &config.pad_token},
                                      {"unk_token", &config.unk_token}}) {
      if (!token->empty()) defaults_.entries.emplace_back(jinja::literal(name), jinja::literal(*token));
    }
    for (const char* name : {"tools", "documents"})
      defaults_.entries.emplace_back(jinja::literal(name), jinja::None{});
  }

  MarkedText render(const Chat& chat) const override {
    if (source_.empty()) {
      reject(
          "messages",
          "this model has no chat template; use /v1/completions, or start the server with --chat-template");
    }
    if (chat.continue_final_message && chat.add_generation_prompt) {
      reject("continue_final_message", "continue_final_message needs add_generation_prompt to be false");
    }
    const MarkedText prompt = run(variables(chat));
    return chat.continue_final_message ? cut_at_open_end(prompt) : prompt;
  }

  std::string chat_template() const override { return source_; }

 private:
  // The first of a name wins.
  jinja::Dict variables(const Chat& chat) const {
    jinja::Dict all{.entries = {{jinja::literal("messages"),
                                 message_values(chat.messages, chat.continue_final_message ? kOpenEnd : "")},
                                {jinja::literal("add_generation_prompt"), chat.add_generation_prompt}}};
    if (chat.arguments != nullptr)
      std::ranges::copy(argument_values(*chat.arguments).entries, std::back_inserter(all.entries));
    std::ranges::copy(defaults_.entries, std::back_inserter(all.entries));
    return all;
  }

  MarkedText run(const jinja::Dict& variables) const {
    try {
      return jinja::render(program_, variables);
    } catch (const jinja::Raised& error) {
      reject("messages", "the chat template refuses these messages: {:.500}", error.what());
    } catch (const Error& error) {
      reject("messages", "the chat template cannot render these messages: {}", error.what());
    }
  }

  std::string source_;
  jinja::Block program_;
  jinja::Dict defaults_;
};

// As in vLLM, the option is a template if it looks like one, and otherwise must be a file.
std::string read_override(const std::string& option) {
  std::error_code ignored;
  if (!std::filesystem::exists(option, ignored) && option.find('{') != std::string::npos) return option;
  std::string source = read_text_file(option, kMiB);
  require(!source.empty(), "{} is empty", option);
  return source;
}

}  // namespace

std::vector<TokenId> PromptEncoder::encode(const Chat& chat) const {
  std::vector<TokenId> tokens = tokenizer_.encode(render(chat));
  const auto prefix = tokenizer_.prefix();
  if (chat.add_special_tokens && std::ranges::mismatch(prefix, tokens).in1 != prefix.end()) {
    tokens.insert(tokens.begin(), prefix.begin(), prefix.end());
  }
  return tokens;
}

std::unique_ptr<PromptEncoder> make_prompt_encoder(const Tokenizer& tokenizer, const PromptOptions& options) {
  jinja::Dict defaults =
      options.default_arguments.empty() ? jinja::Dict{} : parse_argument_values(options.default_arguments);
  try {
    std::string source =
        options.chat_template ? read_override(*options.chat_template) : tokenizer.config().chat_template;
    return std::make_unique<TemplateEncoder>(tokenizer, std::move(source), std::move(defaults));
  } catch (const Error& error) {
    if (options.chat_template) fail("--chat-template: {}", error.what());
    fail("the model's chat template: {}; give another with --chat-template", error.what());
  }
}

}  // namespace baleen
