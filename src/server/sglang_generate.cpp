// SGLang's own route, /generate.

#include <chrono>

#include "server/call.h"
#include "server/job_fields.h"
#include "server/json_writer.h"
#include "server/logprobs.h"
#include "server/request_limits.h"

namespace baleen {
namespace {

constexpr int kDefaultNewTokens = 128;

class GenerateFormat final : public AnswerFormat {
 public:
  struct Options {
    const Tokenizer* tokenizer = nullptr;
    bool is_list = false;
    bool text_in_logprobs = false;
    std::vector<size_t> first_scored;  // for each choice, the prompt position at which its logprobs start
    std::optional<Receipt> receipt;
  };

  explicit GenerateFormat(Options options) : options_(std::move(options)) {}

  std::string whole(std::span<const Choice> choices) const override {
    JsonWriter out;
    if (options_.is_list) out.begin_array();
    for (const Choice& choice : choices) {
      write_receipt(begin_answer(out, choice), options_.receipt, choices);
      out.end_object();
    }
    if (options_.is_list) out.end_array();
    return out.take();
  }

  std::string chunk(const Choice& choice, Slice) const override {
    JsonWriter out;
    begin_answer(out, choice);
    if (options_.is_list) out.field("index", choice.index());
    return out.end_object().take();
  }

  bool is_cumulative() const override { return true; }

 private:
  using Clock = std::chrono::steady_clock;

  struct Position {
    TokenId token = 0;
    const ScoredToken* score = nullptr;
  };

  JsonWriter& begin_answer(JsonWriter& out, const Choice& choice) const {
    out.begin_object();
    if (options_.tokenizer) out.field("text", choice.text(choice.whole()));
    out.field("output_ids", choice.token_ids(choice.whole()));
    out.key("meta_info").begin_object().field("id", choice.spec().name);
    write_finish_reason(out.key("finish_reason"), choice);
    out.field("prompt_tokens", choice.prompt().tokens.size()).field("completion_tokens", choice.size());
    out.field("cached_tokens", choice.cached_tokens());
    if (choice.spec().request.logprobs) write_logprobs(out, choice);
    if (choice.ending())
      out.field("e2e_latency", std::chrono::duration<double>(Clock::now() - start_).count());
    return out.end_object();
  }

  static JsonWriter& write_finish_reason(JsonWriter& out, const Choice& choice) {
    if (!choice.ending()) return out.value(nullptr);
    out.begin_object().field("type", to_string(*choice.ending()));
    if (choice.ending() == Ending::kLength) out.field("length", choice.size());
    if (choice.ending() == Ending::kAbort) out.field("message", "Aborted");
    if (choice.stop_string()) {
      out.field("matched", choice.stop_string());
    } else if (choice.stop_token()) {
      out.field("matched", choice.stop_token());
    }
    return out.end_object();
  }

  void write_logprobs(JsonWriter& out, const Choice& choice) const {
    const std::vector<TokenId>& prompt = choice.prompt().tokens;
    const size_t first = options_.first_scored[choice.index()];
    std::vector<Position> input;
    // As in SGLang, the first that is reported has no score, wherever it is.
    for (size_t i = first; i < prompt.size(); ++i) {
      input.push_back({prompt[i], i > first ? choice.prompt_score(i) : nullptr});
    }
    std::vector<Position> output;
    for (const Choice::Token& token : choice.tokens(choice.whole())) {
      output.push_back({token.score.token, &token.score});
    }
    write_scores(out.key("input_token_logprobs"), input);
    write_scores(out.key("output_token_logprobs"), output);
    if (const int count = *choice.spec().request.logprobs; count > 0) {
      write_alternatives(out.key("input_top_logprobs"), input, count);
      write_alternatives(out.key("output_top_logprobs"), output, count);
    }
  }

  void write_scores(JsonWriter& out, std::span<const Position> positions) const {
    out.begin_array();
    for (const Position& at : positions) {
      write_triple(out, at.score ? std::optional(reportable(at.score->logprob)) : std::nullopt, at.token);
    }
    out.end_array();
  }

  void write_alternatives(JsonWriter& out, std::span<const Position> positions, int count) const {
    out.begin_array();
    for (const Position& at : positions) {
      if (!at.score) {
        out.value(nullptr);
        continue;
      }
      out.begin_array();
      for (const TokenLogprob& other : alternatives(*at.score, count)) {
        write_triple(out, reportable(other.logprob), other.token);
      }
      out.end_array();
    }
    out.end_array();
  }

  void write_triple(JsonWriter& out, std::optional<double> logprob, TokenId token) const {
    out.begin_array().value(logprob).value(token);
    options_.text_in_logprobs ? out.value(options_.tokenizer->bytes(token)) : out.value(nullptr);
    out.end_array();
  }

  Options options_;
  Clock::time_point start_ = Clock::now();
};

// In a batch, a field is one value for all prompts or an array with one for each.
Field for_prompt(const Field& field, size_t index, size_t prompts) {
  if (!field.is_array()) return field;
  if (field.size() != prompts) {
    reject(field.name(), "{} has {} entries for {} prompts", field.name(), field.size(), prompts);
  }
  return field.at(index);
}

Field prompt_field(const Field& root) {
  const Field text = root["text"];
  const Field ids = root["input_ids"];
  if (static_cast<bool>(text) == static_cast<bool>(ids)) reject("text", "give either text or input_ids");
  return text ? text : ids;
}

std::string read_rid(const Field& field, const std::string& request_id) {
  const std::string_view rid = field.string().value_or("");
  if (rid.empty()) return request_id;
  if (!is_request_id(rid)) {
    reject(field.name(), "rid must be at most {} printable ASCII characters", kMaxRequestIdBytes);
  }
  return std::string(rid);
}

}  // namespace

Job read_generate(const Body& body, const ServedModel& model, const Ticket& ticket) {
  const Field root = body.root();
  refuse_unsupported(root);
  refuse_tools(root);
  if (const std::string param = read_content_shape(root).param; !param.empty())
    reject(param, "{} is not supported here; put it in sampling_params", param);
  const HandOffFields hand_off(root, model, ticket);
  const Field source = prompt_field(root);
  const size_t prompts = count_prompts(source, 1);
  Job job{.answer_id = root["rid"].is_array() ? ticket.id : read_rid(root["rid"], ticket.id),
          .stream = root["stream"].boolean().value_or(false),
          .large_chunks = true,
          .resumable = ticket.resumable};
  GenerateFormat::Options options{
      .tokenizer = model.tokenizer,
      .text_in_logprobs = root["return_text_in_logprobs"].boolean().value_or(false) && model.tokenizer,
      .receipt = hand_off.receipt()};

  for (size_t i = 0; i < prompts; ++i) {
    const auto field = [&](std::string_view key) { return for_prompt(root[key], i, prompts); };
    SamplingFields sampling(field("sampling_params"), model, ticket, kDefaultNewTokens);
    if (hand_off.offers()) sampling.stop_at_first_token();
    Request& request = sampling.request();
    // SGLang runs the highest first.
    request.priority = -std::max(root["priority"].wide_integer().value_or(0), -INT64_MAX);

    const auto prompt = read_prompt(source, i, model, {});
    const size_t length = prompt->tokens.size();
    const int start = field("logprob_start_len").integer(-1, static_cast<int>(length)).value_or(-1);
    const size_t first_scored = start < 0 ? length - 1 : static_cast<size_t>(start);
    const int alternatives = field("top_logprobs_num").integer(0, kMaxLogprobs).value_or(0);
    if (field("return_logprob").boolean().value_or(false)) {
      request.logprobs = alternatives;
      if (first_scored + 1 < length) request.prompt_logprobs = alternatives;
    }

    const size_t first_choice = job.choices.size();
    sampling.add_choices(prompt, source.name(), job);
    // SGLang's routers put prefill's scores in front of decode's, and decode's answer has them all.
    options.first_scored.resize(job.choices.size(), hand_off.offers() ? length : first_scored);
    const std::string rid = read_rid(field("rid"), ticket.id);
    const bool own_rid = sampling.n() == 1 && (prompts == 1 || (root["rid"].is_array() && field("rid")));
    for (size_t c = first_choice; c < job.choices.size(); ++c) {
      job.choices[c].name = own_rid ? rid : fmt::format("{}_{}", rid, c);
    }
  }
  options.is_list = is_prompt_batch(source) || job.choices.size() > 1;
  job.format = std::make_unique<GenerateFormat>(std::move(options));
  finish_job(root, hand_off, model, job);
  return job;
}

Job health_probe(const ServedModel& model) {
  Job job{.format = std::make_unique<GenerateFormat>(GenerateFormat::Options{.tokenizer = model.tokenizer}),
          .measured = false};
  job.choices.push_back({.prompt = std::make_shared<Prompt>(Prompt{.tokens = {0}}),
                         .request = {.sampling = {.temperature = 0}, .max_tokens = 1},
                         .name = "health"});
  return job;
}

}  // namespace baleen
