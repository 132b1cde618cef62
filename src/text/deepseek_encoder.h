#pragma once

#include "text/jinja/value.h"
#include "text/prompt_encoder.h"

namespace baleen {

// The format of DeepSeek V3.2 or V4, by `syntax`. Its instructions to the model are read from `source`, the
// checkpoint's own encoder. Throws Error if they are not there.
std::unique_ptr<PromptEncoder> make_deepseek_encoder(const Tokenizer& tokenizer, CallSyntax syntax,
                                                     std::string source, jinja::Dict defaults);

}  // namespace baleen
