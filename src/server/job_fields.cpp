#include "server/job_fields.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>

#include "server/errors.h"
#include "server/request_limits.h"
#include "server/resume.h"
#include "text/utf8.h"

namespace baleen {
namespace {

constexpr size_t kSampleBytes = size_t{64} << 10;

// Each is harmless while blank, which is how clients that send every field leave it.
constexpr std::string_view kUnsupported[] = {
    // Tools and constrained output
    "functions", "guided_regex", "guided_choice", "guided_grammar", "structural_tag", "regex", "ebnf",
    "web_search_options",
    // Other ways to choose or stop
    "use_beam_search", "allowed_token_ids", "bad_words", "logits_processors", "custom_logit_processor",
    "stop_regex", "suffix", "truncate_prompt_tokens",
    // Other inputs and outputs
    "chat_template", "prompt_embeds", "input_embeds", "image_data", "video_data", "audio_data", "audio",
    "lora_path", "session_params", "return_hidden_states", "token_ids_logprob", "logprob_token_ids",
    // Cache isolation
    "cache_salt", "extra_key"};

[[noreturn]] void refuse(const Field& field, std::string_view except = {}) {
  reject(field.name(), "{} is not supported{}", field.name(), except);
}

// Choice 0 has the request's own seed, so that n does not change it. The others' go through SplitMix64's
// finaliser: with plain sums, requests with consecutive seeds would share most of their choices.
uint64_t choice_seed(uint64_t seed, uint64_t choice) {
  if (choice == 0) return seed;
  uint64_t z = seed + choice * 0x9E3779B97F4A7C15;
  z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9;
  z = (z ^ (z >> 27)) * 0x94D049BB133111EB;
  return z ^ (z >> 31);
}

std::vector<std::pair<TokenId, float>> read_logit_bias(const Field& field) {
  std::vector<std::pair<TokenId, float>> biases;
  for (const auto& [key, bias] : field.members()) {
    TokenId token = 0;
    const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), token);
    // One spelling for each id, so that none can appear twice.
    if (error != std::errc() || key != std::to_string(token)) {
      reject(field.name(), "the keys of {} must be token ids, and \"{}\" is not", field.name(),
             key.substr(0, 40));
    }
    if (bias) biases.emplace_back(token, *bias.number());
  }
  return biases;
}

SamplingParams read_sampling(const Field& object, SamplingParams params) {
  const auto read = [&](std::string_view key, float& value) { value = object[key].number().value_or(value); };
  read("temperature", params.temperature);
  read("top_p", params.top_p);
  read("min_p", params.min_p);
  read("repetition_penalty", params.repetition_penalty);
  read("frequency_penalty", params.frequency_penalty);
  read("presence_penalty", params.presence_penalty);
  if (const auto top_k = object["top_k"].integer(-1)) params.top_k = std::max(*top_k, 0);
  if (const Field biases = object["logit_bias"]) params.logit_bias = read_logit_bias(biases);
  return params;
}

std::vector<std::string> read_stops(const Field& field) {
  if (field && !field.is_string() && !field.is_array()) field.reject_type("a string or an array of strings");
  const size_t count = field.is_string() ? 1 : field.size();
  if (count > kMaxStops) reject(field.name(), "there are {} stop strings; the limit is {}", count, kMaxStops);
  std::vector<std::string> stops;
  size_t bytes = 0;
  for (size_t i = 0; i < count; ++i) {
    const std::string_view stop = (field.is_string() ? field : field.at(i)).string().value_or("");
    bytes += stop.size();
    if (bytes > kMaxStopBytes)
      reject(field.name(), "the stop strings are over {} bytes together", kMaxStopBytes);
    if (!stop.empty()) stops.emplace_back(stop);
  }
  return stops;
}

std::vector<TokenId> read_stop_tokens(const Field& object, const ServedModel& model) {
  std::vector<TokenId> tokens = object["stop_token_ids"].tokens();
  if (!object["ignore_eos"].boolean().value_or(false)) {
    tokens.insert(tokens.end(), model.end_tokens.begin(), model.end_tokens.end());
  }
  return tokens;
}

// The first `silent` tokens were added to the client's text, and take up none of it.
void fill_echo(Prompt& prompt, std::optional<std::string_view> text, size_t silent,
               const Tokenizer& tokenizer) {
  Detokenizer detokenizer(tokenizer, /*skip_special_tokens=*/false);
  size_t characters = 0;
  for (size_t i = 0; i < prompt.tokens.size(); ++i) {
    prompt.echo_offsets.push_back(characters);
    if (i < silent) continue;
    const std::string piece = detokenizer.push(prompt.tokens[i]);
    characters += count_characters(piece);
    prompt.echo += piece;
  }
  prompt.echo += detokenizer.finish();
  if (text) prompt.echo = *text;
  prompt.echo_characters = count_characters(prompt.echo);
}

Prompt read_one_prompt(const Field& field, const ServedModel& model, const PromptReading& reading) {
  Prompt prompt;
  std::optional<std::string_view> text;
  if (field.is_string()) {
    text = field.string();
    const Tokenizer& tokenizer = require_tokenizer(model, field.name());
    if (is_suspiciously_long(text->size(), model)) check_text_fits(*text, field.name(), model);
    prompt.tokens = tokenizer.encode(*text, reading.add_special_tokens);
  } else if (field.is_array()) {
    prompt.tokens = field.tokens();
  } else {
    field.reject_type("a string, an array of token ids, or an array of either");
  }
  if (reading.echo && model.tokenizer) {
    const size_t added = text && reading.add_special_tokens ? model.tokenizer->prefix().size() : 0;
    fill_echo(prompt, text, added, *model.tokenizer);
  }
  return prompt;
}

void check_choice_count(size_t count) {
  if (count > kMaxChoices) {
    reject("n", "the request asks for {} choices (prompts times n); the limit is {}", count, kMaxChoices);
  }
}

void check_job_size(const Job& job, const ServiceInfo& info) {
  // Answering 429 would invite retries that can never succeed.
  if (std::ssize(job.choices) > info.max_waiting) {
    reject("n", "the request asks for {} choices, and the queue (--max-queued-requests) holds at most {}",
           job.choices.size(), info.max_waiting);
  }
  int64_t tokens = 0;
  int64_t logprobs = 0;
  for (const ChoiceSpec& choice : job.choices) {
    const Request& request = choice.request;
    const int64_t prompt = std::ssize(choice.prompt->tokens);
    tokens += prompt + request.max_tokens;
    logprobs += prompt * (request.prompt_logprobs.value_or(-1) + 1);
    logprobs += int64_t{request.max_tokens} * (request.logprobs.value_or(-1) + 1);
  }
  const auto check = [](int64_t count, int64_t limit, std::string_view what) {
    if (count <= limit) return;
    reject("max_tokens",
           "the answer could hold {} {}, and the limit is {}; lower max_tokens or split the request", count,
           what, limit);
  };
  check(tokens, kMaxAnswerTokens, "tokens with its prompts");
  check(logprobs, kMaxAnswerLogprobs, "log-probabilities");
}

}  // namespace

void check_model_name(std::string_view asked, const ServedModel& model) {
  if (asked.empty() || std::ranges::find(model.names, asked) != model.names.end()) return;
  throw UnknownModel(fmt::format("The model `{}` does not exist; this server has `{}`", asked.substr(0, 200),
                                 fmt::join(model.names, "`, `")));
}

const Tokenizer& require_tokenizer(const ServedModel& model, std::string_view needed_by) {
  if (!model.tokenizer) {
    reject(
        needed_by.starts_with('/') ? "" : std::string(needed_by),
        "{} needs a tokenizer, and this server was started with --skip-tokenizer-init: it deals in token ids",
        needed_by);
  }
  return *model.tokenizer;
}

void refuse_unsupported(const Field& object) {
  for (const std::string_view key : kUnsupported) {
    if (const Field field = object[key]; !field.is_blank()) refuse(field);
  }
  // With no functions, both of these mean that none is called.
  if (const Field call = object["function_call"];
      !call.is_blank() && !(call.is_string() && (call.string() == "none" || call.string() == "auto"))) {
    refuse(call);
  }
  const Field modalities = object["modalities"];
  for (size_t i = 0; i < modalities.size(); ++i) {
    if (modalities.at(i).string() != "text") refuse(modalities, ", except for [\"text\"]");
  }
  if (const Field best_of = object["best_of"]; best_of.integer() > object["n"].integer().value_or(1)) {
    refuse(best_of, " above n");
  }
}

bool is_suspiciously_long(size_t bytes, const ServedModel& model) {
  // Ordinary text takes about four bytes a token.
  return bytes > 8 * static_cast<size_t>(model.service.info().max_model_len) + kSampleBytes;
}

// Each cut may add a few tokens to the hundreds in its piece, so only twice the context is taken as proof.
void check_text_fits(std::string_view text, const std::string& field, const ServedModel& model) {
  const auto context = static_cast<size_t>(model.service.info().max_model_len);
  size_t tokens = 0;
  for (std::string_view rest = text; rest.size() > kSampleBytes;) {
    std::string_view piece = rest.substr(0, kSampleBytes);
    piece.remove_suffix(unfinished_utf8(piece));
    rest.remove_prefix(piece.size());
    tokens += model.tokenizer->encode(piece, /*add_special_tokens=*/false).size();
    if (tokens > 2 * context) {
      reject(field,
             "This model's maximum context length is {} tokens, which cannot hold these {} bytes of text",
             context, text.size());
    }
  }
}

bool is_prompt_batch(const Field& field) {
  return field.is_array() && (field.at(0).is_string() || field.at(0).is_array());
}

size_t count_prompts(const Field& field, int n) {
  const size_t count = is_prompt_batch(field) ? field.size() : 1;
  check_choice_count(count * static_cast<size_t>(n));
  return count;
}

std::shared_ptr<const Prompt> read_prompt(const Field& field, size_t index, const ServedModel& model,
                                          const PromptReading& reading) {
  return std::make_shared<Prompt>(
      read_one_prompt(is_prompt_batch(field) ? field.at(index) : field, model, reading));
}

SamplingFields::SamplingFields(const Field& object, const ServedModel& model, const Ticket& ticket,
                               int default_max_tokens)
    : info_(model.service.info()),
      n_(object["n"].integer(1, kMaxN).value_or(1)),
      seed_(object.either("seed", "sampling_seed").bits()),
      spare_seed_(ticket.seed),
      default_max_tokens_(model.max_tokens.value_or(default_max_tokens)) {
  refuse_unsupported(object);
  // vLLM's clients send -1 for no seed.
  if (seed_ == ~uint64_t{0}) seed_.reset();

  const Field max_tokens = object["max_completion_tokens"] ? object["max_completion_tokens"]
                                                           : object.either("max_tokens", "max_new_tokens");
  max_tokens_ = max_tokens.integer(0);
  max_tokens_field_ = max_tokens.name();

  spec_.request.sampling = read_sampling(object, model.sampling);
  spec_.request.min_tokens = object.either("min_tokens", "min_new_tokens").integer(0).value_or(0);
  spec_.request.stop_tokens = read_stop_tokens(object, model);
  spec_.stops = read_stops(object["stop"]);
  if (!spec_.stops.empty()) require_tokenizer(model, object["stop"].name());
  spec_.keep_stop = object.either("include_stop_str_in_output", "no_stop_trim").boolean().value_or(false);
  spec_.skip_special_tokens = object["skip_special_tokens"].boolean().value_or(true);
  asked_ = read_content_shape(object);
  if (!asked_.param.empty()) require_tokenizer(model, asked_.param);
  ignores_eos_ = object["ignore_eos"].boolean().value_or(false);
}

void SamplingFields::parse_replies(const Field& root, const ServedModel& model, Opening opening) {
  ReplyRules rules = read_call_rules(root, model, asked_);
  rules.opening = opening;
  if (rules.takes_calls || rules.syntax.reasons || rules.syntax.is_harmony()) spec_.reply = rules;
  if (!asked_.shape.is_free() && root["continue_final_message"].boolean().value_or(false))
    reject(asked_.param, "{} shapes a whole answer, so it cannot be combined with continue_final_message",
           asked_.param);
}

void SamplingFields::stop_at_first_token() {
  max_tokens_ = std::min(max_tokens_.value_or(1), 1);
  spec_.request.min_tokens = std::min(spec_.request.min_tokens, *max_tokens_);
  for_prefill_ = true;
}

void SamplingFields::add_choices(const std::shared_ptr<const Prompt>& prompt, const std::string& prompt_field,
                                 Job& job) const {
  check_choice_count(job.choices.size() + static_cast<size_t>(n_));
  ChoiceSpec spec = spec_;
  spec.prompt = prompt;
  if (!asked_.shape.is_free() && !for_prefill_) {
    if (ignores_eos_ || spec.request.min_tokens > 0)
      reject(asked_.param, "{} decides where the answer ends, so leave ignore_eos and min_tokens out",
             asked_.param);
    spec.guidance = std::make_shared<Guidance>(
        structural_tag(asked_.shape, spec.reply.value_or(ReplyRules())), asked_.param);
  }
  const int room = std::max(info_.max_model_len - static_cast<int>(prompt->tokens.size()), 1);
  spec.request.max_tokens =
      max_tokens_.value_or(std::min(std::max(default_max_tokens_, spec.request.min_tokens), room));

  Request whole = spec.request;
  whole.prompt = prompt->tokens;
  try {
    validate(whole, info_);
  } catch (const BadRequest& error) {
    // It names the fields as /v1/completions does.
    if (error.param() == "prompt") throw BadRequest(prompt_field, error.what());
    if (error.param() == "max_tokens") throw BadRequest(max_tokens_field_, error.what());
    throw;
  }

  for (int i = 0; i < n_; ++i) {
    // With its own seed a prompt gives the same answers in any batch. With none, equal prompts must differ.
    spec.request.sampling.seed =
        seed_ ? choice_seed(*seed_, static_cast<uint64_t>(i)) : choice_seed(spare_seed_, job.choices.size());
    spec.repeats_prompt = i > 0;
    spec.call_seed = choice_seed(spare_seed_, kMaxChoices + job.choices.size());
    job.choices.push_back(spec);
  }
}

void finish_job(const Field& root, const HandOffFields& hand_off, const ServedModel& model, Job& job) {
  check_job_size(job, model.service.info());
  job.guided =
      std::ranges::any_of(job.choices, [](const ChoiceSpec& choice) { return choice.guidance != nullptr; });
  hand_off.share(job);
  read_resume(root["resume"], model, job);
}

}  // namespace baleen
