#include <algorithm>

#include "server/job_fields.h"
#include "server/openai_answer.h"

namespace baleen {
namespace {

constexpr int kDefaultCompletionTokens = 16;

bool flag(const Field& field) { return field.boolean().value_or(false); }

OpenAiOptions read_options(const Field& root, const ServedModel& model, std::string_view id_prefix,
                           const Ticket& ticket) {
  check_model_name(root["model"].string().value_or(""), model);
  const bool token_ids = flag(root["return_token_ids"]);
  return {.id = std::string(id_prefix) + ticket.id,
          .created = ticket.created,
          .model = model.names.front(),
          .tokenizer = model.tokenizer,
          .end_tokens = model.end_tokens,
          .echo = flag(root["echo"]),
          .prompt_logprobs = root["prompt_logprobs"].integer(0, kMaxLogprobs),
          .token_ids = token_ids || !model.tokenizer,
          .prompt_token_ids = token_ids,
          .tokens_as_ids = flag(root["return_tokens_as_token_ids"]),
          .final_usage = flag(root["stream_options"]["include_usage"]),
          .running_usage = flag(root["stream_options"]["continuous_usage_stats"])};
}

// Also tells `request` what the engine must report.
Job begin_job(const Field& root, const OpenAiOptions& options, const Ticket& ticket, Request& request) {
  request.priority = root["priority"].wide_integer().value_or(0);
  request.logprobs = options.logprobs;
  request.prompt_logprobs = options.prompt_logprobs;
  return {.answer_id = options.id,
          .stream = flag(root["stream"]),
          .large_chunks = options.echo || options.prompt_logprobs || options.prompt_token_ids,
          .resumable = ticket.resumable};
}

std::optional<int> read_chat_logprobs(const Field& root) {
  const int alternatives = root["top_logprobs"].integer(0, kMaxLogprobs).value_or(0);
  if (flag(root["logprobs"])) return alternatives;
  if (alternatives > 0) reject("top_logprobs", "top_logprobs needs logprobs to be true");
  return std::nullopt;
}

// In a chat, `echo` repeats the last message if it is the assistant's own, as when it is being continued.
std::string echoed_message(const Field& messages) {
  const Field last = messages.at(messages.size() - 1);
  if (last["role"].string() != "assistant") return {};
  const Field content = last["content"];
  if (!content.is_array()) return std::string(content.string().value_or(""));
  std::string text;
  for (size_t i = 0; i < content.size(); ++i) {
    const Field part = content.at(i);
    text.append(i > 0 ? "\n" : "").append((part.is_string() ? part : part["text"]).string().value_or(""));
  }
  return text;
}

}  // namespace

Job read_completion(const Body& body, const ServedModel& model, const Ticket& ticket) {
  const Field root = body.root();
  OpenAiOptions options = read_options(root, model, "cmpl-", ticket);
  refuse_tools(root);
  options.logprobs = root["logprobs"].integer(0, kMaxLogprobs);
  SamplingFields sampling(root, model, ticket, kDefaultCompletionTokens);
  const HandOffFields hand_off(root, model, ticket);
  if (hand_off.offers()) sampling.stop_at_first_token();
  options.receipt = hand_off.receipt();
  Job job = begin_job(root, options, ticket, sampling.request());
  if (options.echo) sampling.request().prompt_logprobs = std::max(options.prompt_logprobs, options.logprobs);

  const PromptReading reading{.add_special_tokens = root["add_special_tokens"].boolean().value_or(true),
                              .echo = options.echo};
  const Field prompts = root["prompt"];
  for (size_t i = 0, count = count_prompts(prompts, sampling.n()); i < count; ++i) {
    sampling.add_choices(read_prompt(prompts, i, model, reading), prompts.name(), job);
  }
  job.format = completion_format(std::move(options));
  finish_job(root, hand_off, model, job);
  return job;
}

Job read_chat_completion(const Body& body, const ServedModel& model, const Ticket& ticket) {
  const Field root = body.root();
  OpenAiOptions options = read_options(root, model, "chatcmpl-", ticket);
  options.logprobs = read_chat_logprobs(root);
  SamplingFields sampling(root, model, ticket, model.service.info().max_model_len);
  const HandOffFields hand_off(root, model, ticket);
  if (hand_off.offers()) sampling.stop_at_first_token();
  options.receipt = hand_off.receipt();
  Job job = begin_job(root, options, ticket, sampling.request());

  ChatPrompt chat = read_chat_prompt(body, model, /*must_fit_context=*/true);
  sampling.parse_replies(root, model, chat.opening);
  Prompt prompt{.tokens = std::move(chat.tokens)};
  if (options.echo) prompt.echo = echoed_message(root["messages"]);
  sampling.add_choices(std::make_shared<Prompt>(std::move(prompt)), "messages", job);
  job.format = chat_format(std::move(options));
  finish_job(root, hand_off, model, job);
  return job;
}

}  // namespace baleen
