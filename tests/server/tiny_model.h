#pragma once

#include <memory>

#include "server/scripted_service.h"
#include "server/served_model.h"
#include "text/tiny_tokenizer.h"

namespace baleen {

// The tiny tokenizer over a scripted engine.
struct TinyModel {
  ScriptedService service;
  Tokenizer tokenizer{TinyTokenizer::tokenizer_json(), "tokenizer.json",
                      parse_tokenizer_config(TinyTokenizer::config_json(), "tokenizer_config.json")};
  std::unique_ptr<PromptEncoder> encoder = make_prompt_encoder(tokenizer);
  ServedModel served{.service = service,
                     .names = {"tiny", "org/alias"},
                     .path = "models/tiny",
                     .tokenizer = &tokenizer,
                     .prompt_encoder = encoder.get(),
                     .end_tokens = {TinyTokenizer::kEos}};

  void drop_tokenizer() {
    served.tokenizer = nullptr;
    served.prompt_encoder = nullptr;
  }
};

}  // namespace baleen
