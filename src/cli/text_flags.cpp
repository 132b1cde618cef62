#include "cli/flags.h"

namespace baleen {
namespace {

// The peers differ in their hyphens and underscores.
Argument without_signs(Argument a) {
  std::erase_if(a.values.front(), [](char c) { return c == '_' || c == '-'; });
  return a;
}

void set_tokenizer_mode(const Argument& a, Settings& s) {
  if (a.is({"auto"})) return;
  if (!a.is({"hf", "deepseek_v32", "deepseek_v4"})) a.refuse("use auto, hf, deepseek_v32 or deepseek_v4");
  s.text.prompt.encoder = a.is({"hf"})            ? CallSyntax::kNone
                          : a.is({"deepseek_v4"}) ? CallSyntax::kDeepseekV4
                                                  : CallSyntax::kDeepseekV32;
}

void set_call_parser(const Argument& a, Settings& s) {
  using enum CallSyntax;
  for (const auto& [name, syntax] : {std::pair{"none", kNone},
                                     {"deepseekv3", kDeepseekV3},
                                     {"deepseekv31", kDeepseekV31},
                                     {"deepseekv32", kDeepseekV32},
                                     {"deepseekv4", kDeepseekV4},
                                     {"kimik2", kKimi},
                                     {"openai", kHarmony},
                                     {"gptoss", kHarmony}}) {
    if (without_signs(a).is({name})) s.text.prompt.calls = syntax;
  }
  if (!s.text.prompt.calls && !a.is({"auto"}))
    a.refuse("there are parsers for DeepSeek, Kimi-K2 and gpt-oss only");
}

// All but Harmony mark reasoning alike, and the prompt shows whether it has begun.
void set_reasoning_parser(const Argument& a, Settings& s) {
  if (a.is({"auto"})) return;
  if (!without_signs(a).is({"none", "deepseekr1", "deepseekv3", "deepseekv31", "deepseekv32", "deepseekv4",
                            "kimik2", "openaigptoss", "gptoss"}))
    a.refuse("there are parsers for DeepSeek, Kimi-K2 and gpt-oss only");
  s.text.prompt.reasons = !a.is({"none"});
}

}  // namespace

FlagGroup text_flags() {
  return {
      "Text",
      {
          {"--tokenizer --tokenizer-path", "NAME", "Take the tokenizer from this folder or hub name",
           [](auto& a, auto& s) { s.text.tokenizer = a.text(); }},
          {"--tokenizer-mode", "MODE",
           "auto (default); hf for the Jinja template; or deepseek_v32 or deepseek_v4 for the checkpoint's "
           "encoder",
           set_tokenizer_mode},
          {"--chat-template", "FILE", "A Jinja file, or the template itself, in place of the model's",
           [](auto& a, auto& s) { s.text.prompt.chat_template = a.text(); }},
          {"--default-chat-template-kwargs", "JSON", "Template variables, which a request may override",
           [](auto& a, auto& s) { s.text.prompt.default_arguments = a.text(); }},
          {"--generation-config --sampling-defaults", "SOURCE",
           "Sampling defaults: auto or model (default) for generation_config.json's, vllm or openai for none",
           [](auto& a, auto& s) {
             s.text.model_sampling = a.choice({"auto", "model", "vllm", "openai"}) < 2;
           }},
          {"--override-generation-config", "JSON",
           "Sampling defaults of your own, such as {\"temperature\": 0.6}",
           [](auto& a, auto& s) { s.text.generation_overrides = a.text(); }},
          {"--tool-call-parser", "NAME",
           "auto (default: by the prompt format), deepseek_v3, deepseek_v31, deepseek_v32, deepseek_v4, "
           "kimi_k2, openai, or none",
           set_call_parser},
          {"--reasoning-parser", "NAME",
           "auto (default: by the prompt format), none, or either peer's name for a DeepSeek, Kimi or "
           "gpt-oss parser",
           set_reasoning_parser},
          no_effect("--enable-auto-tool-choice", "", "a model whose calls can be parsed may always choose"),
          no_effect("--grammar-backend --guided-decoding-backend", "NAME", "grammars are always XGrammar's"),
      },
      true};
}

}  // namespace baleen
