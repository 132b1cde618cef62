#include "server/tokenize.h"

#include "core/units.h"
#include "server/job_fields.h"
#include "server/json_writer.h"

namespace baleen {
namespace {

constexpr size_t kMaxDetokenizedBytes = 64 * kMiB;

std::vector<TokenId> read_text(const Body& body, const ServedModel& model) {
  const Field root = body.root();
  if (root["messages"] && root["prompt"]) reject("prompt", "give either prompt or messages");
  if (root["messages"]) return read_chat_prompt(body, model, /*must_fit_context=*/false).tokens;
  refuse_tools(root);
  const Field prompt = root["prompt"];
  if (!prompt.is_string()) prompt.reject_type("a string");
  return model.tokenizer->encode(*prompt.string(), root["add_special_tokens"].boolean().value_or(true));
}

}  // namespace

std::string tokenize(const Body& body, const ServedModel& model) {
  const Tokenizer& tokenizer = require_tokenizer(model, "/tokenize");
  check_model_name(body.root()["model"].string().value_or(""), model);
  refuse_unsupported(body.root());
  const std::vector<TokenId> tokens = read_text(body, model);

  JsonWriter out;
  out.begin_object().field("count", tokens.size()).field("max_model_len", model.service.info().max_model_len);
  out.field("tokens", tokens);
  if (body.root()["return_token_strs"].boolean().value_or(false)) {
    out.key("token_strs").begin_array();
    for (const TokenId token : tokens) out.value(tokenizer.bytes(token));
    out.end_array();
  }
  return out.end_object().take();
}

std::string detokenize(const Body& body, const ServedModel& model) {
  const Tokenizer& tokenizer = require_tokenizer(model, "/detokenize");
  const Field root = body.root();
  check_model_name(root["model"].string().value_or(""), model);
  if (!root["tokens"]) root["tokens"].reject_type("an array of token ids");
  const std::vector<TokenId> tokens = root["tokens"].tokens();

  const int vocabulary = std::max(model.service.info().vocabulary, tokenizer.size());
  size_t bytes = 0;
  for (const TokenId token : tokens) {
    if (token < 0 || token >= vocabulary) {
      reject("tokens", "tokens holds token id {}; this model's ids are 0 to {}", token, vocabulary - 1);
    }
    bytes += tokenizer.bytes(token).size();
  }
  if (bytes > kMaxDetokenizedBytes) {
    reject("tokens", "the text would be over the limit of {}", format_bytes(kMaxDetokenizedBytes));
  }
  const std::string text = tokenizer.decode(tokens, root["skip_special_tokens"].boolean().value_or(false));
  return JsonWriter().begin_object().field("prompt", text).end_object().take();
}

std::string tokenizer_info(const ServedModel& model) {
  const TokenizerConfig& config = require_tokenizer(model, "/tokenizer_info").config();
  JsonWriter out;
  const auto text_or_null = [&](std::string_view key, const std::string& text) {
    out.field(key, text.empty() ? std::nullopt : std::optional(text));
  };
  out.begin_object();
  text_or_null("bos_token", config.bos_token);
  text_or_null("eos_token", config.eos_token);
  text_or_null("pad_token", config.pad_token);
  text_or_null("unk_token", config.unk_token);
  text_or_null("chat_template", model.prompt_encoder->chat_template());
  return out.end_object().take();
}

}  // namespace baleen
