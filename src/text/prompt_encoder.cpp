#include "text/prompt_encoder.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <filesystem>

#include "text/chat_values.h"
#include "text/deepseek_encoder.h"
#include "text/jinja/builtins.h"
#include "text/jinja/render.h"
#include "text/jinja/strings.h"
#include "text/reply/calls.h"
#include "text/text_file.h"
#include "text/tool_history.h"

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
      : PromptEncoder(tokenizer, std::move(source)),
        program_(jinja::parse(this->source())),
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
    if (source().empty()) {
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

  std::string chat_template() const override { return source(); }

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

std::unique_ptr<PromptEncoder> open_template(const Tokenizer& tokenizer, const PromptOptions& options,
                                             jinja::Dict defaults) {
  try {
    std::string source =
        options.chat_template ? read_override(*options.chat_template) : tokenizer.config().chat_template;
    return std::make_unique<TemplateEncoder>(tokenizer, std::move(source), std::move(defaults));
  } catch (const Error& error) {
    if (options.chat_template) fail("--chat-template: {}", error.what());
    fail("the model's chat template: {}; give another with --chat-template", error.what());
  }
}

std::filesystem::path encoder_file(const PromptOptions& options, CallSyntax syntax) {
  return options.folder / "encoding" /
         (syntax == CallSyntax::kDeepseekV4 ? "encoding_dsv4.py" : "encoding_dsv32.py");
}

CallSyntax choose_encoder(const PromptOptions& options) {
  if (options.encoder) {
    require(!options.chat_template || options.encoder == CallSyntax::kNone,
            "--tokenizer-mode and --chat-template each name a prompt format; give one");
    return *options.encoder;
  }
  for (const CallSyntax syntax : {CallSyntax::kDeepseekV4, CallSyntax::kDeepseekV32}) {
    std::error_code ignored;
    if (!options.chat_template && !options.folder.empty() && exists(encoder_file(options, syntax), ignored))
      return syntax;
  }
  return CallSyntax::kNone;
}

// A prompt with tools and a schema is tried, so that a text which is missing stops the start-up.
std::unique_ptr<PromptEncoder> open_encoder(const Tokenizer& tokenizer, const std::filesystem::path& file,
                                            CallSyntax syntax, jinja::Dict defaults) {
  const auto sample = nlohmann::ordered_json::parse(
      R"({"messages": [{"role": "user"}], "tools": [{"function": {}}], "response_format": {"type": "object"}})");
  try {
    auto encoder = make_deepseek_encoder(tokenizer, syntax, read_text_file(file, kMiB), std::move(defaults));
    encoder->render({sample.at("messages"), &sample});
    return encoder;
  } catch (const Error& error) {
    fail("the prompt's instructions cannot be taken from {}: {}", file.string(), error.what());
  }
}

ReplySyntax syntax_of_template(std::string_view source) {
  const auto has = [&](std::string_view marker) { return source.find(marker) != std::string_view::npos; };
  using enum CallSyntax;
  if (has(harmony::kChannel) && has(harmony::kMessage)) return {kHarmony, true};
  ReplySyntax syntax{.reasons = has(kThinkEnd)};
  if (has(markers_of(kKimi).section_begin)) syntax.calls = kKimi;
  if (has(markers_of(kDeepseekV3).section_begin)) syntax.calls = has("```json") ? kDeepseekV3 : kDeepseekV31;
  if (has(dsml::kToken)) syntax.calls = has("function_calls") ? kDeepseekV32 : kDeepseekV4;
  return syntax;
}

}  // namespace

std::vector<TokenId> PromptEncoder::encode(const MarkedText& prompt, bool add_special_tokens) const {
  std::vector<TokenId> tokens = tokenizer_.encode(prompt);
  const auto prefix = tokenizer_.prefix();
  if (add_special_tokens && std::ranges::mismatch(prefix, tokens).in1 != prefix.end()) {
    tokens.insert(tokens.begin(), prefix.begin(), prefix.end());
  }
  return tokens;
}

Opening PromptEncoder::opening_of(const Chat& chat, const MarkedText& prompt) const {
  const std::string_view text = prompt.str();
  // Where the last one ends that is the format's own, or 0.
  const auto after_last = [&](std::string_view marker) -> size_t {
    for (size_t at = text.rfind(marker); at != std::string_view::npos;
         at = text.substr(0, at).rfind(marker)) {
      if (!prompt.any_quoted(at, at + marker.size())) return at + marker.size();
    }
    return 0;
  };
  const size_t opened = after_last(kThinkBegin);
  const size_t closed = after_last(kThinkEnd);
  const size_t last = std::max(opened, closed);
  if (!chat.continue_final_message && (last == 0 || !trimmed(text.substr(last)).empty()))
    return Opening::kFresh;
  return opened > closed && !habits_.reply.is_harmony() ? Opening::kReasoning : Opening::kAnswering;
}

std::unique_ptr<PromptEncoder> make_prompt_encoder(const Tokenizer& tokenizer, const PromptOptions& options) {
  jinja::Dict defaults =
      options.default_arguments.empty() ? jinja::Dict{} : parse_argument_values(options.default_arguments);
  const CallSyntax coded = choose_encoder(options);
  auto encoder = coded == CallSyntax::kNone
                     ? open_template(tokenizer, options, std::move(defaults))
                     : open_encoder(tokenizer, encoder_file(options, coded), coded, std::move(defaults));
  const ReplySyntax own =
      coded == CallSyntax::kNone ? syntax_of_template(encoder->source()) : ReplySyntax{coded, true};
  encoder->habits_ =
      habits_of(*encoder, {options.calls.value_or(own.calls), options.reasons.value_or(own.reasons)});
  return encoder;
}

}  // namespace baleen
