#pragma once

// The request fields that several routes share. Everything here throws BadRequest.

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "server/hand_off_fields.h"
#include "server/job.h"
#include "server/shape_fields.h"

namespace baleen {

// Throws UnknownModel for a name that is neither empty nor one of the model's.
void check_model_name(std::string_view asked, const ServedModel& model);

// `needed_by` is the field or route that cannot do without it.
const Tokenizer& require_tokenizer(const ServedModel& model, std::string_view needed_by);

// Refuses the members of `object` that would change the answer and that baleen does not implement.
void refuse_unsupported(const Field& object);

// Tokenizing megabytes takes seconds. So text that is suspiciously long is first tokenized piece by piece,
// and refused as soon as it is far past the context.
bool is_suspiciously_long(size_t bytes, const ServedModel& model);
void check_text_fits(std::string_view text, const std::string& field, const ServedModel& model);

struct PromptReading {
  bool add_special_tokens = true;
  bool echo = false;
};

// The field is a string, an array of token ids, or a batch: an array of either.
bool is_prompt_batch(const Field& field);
size_t count_prompts(const Field& field, int n);
std::shared_ptr<const Prompt> read_prompt(const Field& field, size_t index, const ServedModel& model,
                                          const PromptReading& reading);

// The conversation in `messages`, as the model's template renders it.
struct ChatPrompt {
  std::vector<TokenId> tokens;
  Opening opening = Opening::kFresh;
};
ChatPrompt read_chat_prompt(const Body& body, const ServedModel& model, bool must_fit_context);

// The sampling and stopping fields of one object.
class SamplingFields {
 public:
  // `default_max_tokens` is lowered to what the context has room for.
  SamplingFields(const Field& object, const ServedModel& model, const Ticket& ticket, int default_max_tokens);

  int n() const { return n_; }
  // The route fills in logprobs and priority here.
  Request& request() { return spec_.request; }
  // For prefill, whatever the lengths that were asked for.
  void stop_at_first_token();

  // For a chat, whose answers have reasoning and tool calls.
  void parse_replies(const Field& root, const ServedModel& model, Opening opening);

  // Adds the n choices of one prompt. `prompt_field` is for errors.
  void add_choices(const std::shared_ptr<const Prompt>& prompt, const std::string& prompt_field,
                   Job& job) const;

 private:
  const ServiceInfo& info_;
  ChoiceSpec spec_;
  int n_;
  std::optional<uint64_t> seed_;
  uint64_t spare_seed_;
  std::optional<int> max_tokens_;
  int default_max_tokens_;
  std::string max_tokens_field_;
  AskedShape asked_;
  bool ignores_eos_ = false;
  bool for_prefill_ = false;  // whose token is thrown away
};

// Once a job has its choices and its format: checks the limits that hold for all of them together, and reads
// what a router has added.
void finish_job(const Field& root, const HandOffFields& hand_off, const ServedModel& model, Job& job);

}  // namespace baleen
