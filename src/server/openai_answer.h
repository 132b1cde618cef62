#pragma once

#include <memory>
#include <optional>
#include <string>

#include "server/hand_off_fields.h"
#include "server/job.h"

namespace baleen {

// What a request on one of the OpenAI routes asks to be told.
struct OpenAiOptions {
  std::string id;
  int64_t created = 0;
  std::string model;
  const Tokenizer* tokenizer = nullptr;
  std::span<const TokenId> end_tokens;

  bool echo = false;
  std::optional<int> logprobs;  // alternatives for each token
  std::optional<int> prompt_logprobs;
  bool token_ids = false;
  bool prompt_token_ids = false;
  bool tokens_as_ids = false;  // logprobs spell a token "token_id:N"
  bool final_usage = false;
  bool running_usage = false;
  std::optional<Receipt> receipt;
};

std::unique_ptr<AnswerFormat> completion_format(OpenAiOptions options);
std::unique_ptr<AnswerFormat> chat_format(OpenAiOptions options);

}  // namespace baleen
