#include "server/resume.h"

namespace baleen {
namespace {

SentBefore read_entry(const Field& entry, int vocabulary) {
  const Field ids = entry["token_ids"];
  if (!ids) ids.reject_type("an array of token ids");
  SentBefore sent{.tokens = ids.tokens(), .ended = entry["ended"].boolean().value_or(false)};
  for (const TokenId token : sent.tokens) {
    if (token < 0 || token >= vocabulary)
      reject("resume", "resume holds token id {}; this model's ids are 0 to {}", token, vocabulary - 1);
  }
  return sent;
}

// The event with a choice's last token also says that it has ended.
void check_ending(const ChoiceSpec& spec, size_t index, const Tokenizer* tokenizer) {
  const size_t given = spec.sent.tokens.size();
  const Choice trial(spec, index, tokenizer);
  if (trial.size() < given) {
    reject("resume", "resume has {} tokens for choice {}, which ends after {}", given, index, trial.size());
  }
  if (trial.ending() && !spec.sent.ended)
    reject("resume", "choice {} ends with the last of its tokens in resume, so `ended` must be true", index);
}

}  // namespace

void read_resume(const Field& field, const ServedModel& model, Job& job) {
  if (field.is_blank()) return;
  if (field.size() > job.choices.size())
    reject("resume", "resume has {} entries for {} choices", field.size(), job.choices.size());
  if (!job.stream && !job.offers())
    reject("resume", "resume continues a stream, so it needs stream to be true");
  job.resumed = true;

  for (size_t i = 0; i < field.size(); ++i) {
    if (!field.at(i)) continue;
    ChoiceSpec& spec = job.choices[i];
    Request& request = spec.request;
    spec.sent = read_entry(field.at(i), model.service.info().vocabulary);
    // A cumulative chunk repeats the scores of the prompt and of earlier tokens, which no replay can know.
    const bool repeats_scores = job.format->is_cumulative() && request.logprobs;
    if (!spec.sent.tokens.empty() && !repeats_scores) request.prompt_logprobs.reset();

    if (request.offer) {
      // Prefill's own answer starts afresh. It only leaves out the choices that decode will not claim.
      spec.sent.tokens.clear();
      if (spec.sent.ended) request.min_tokens = request.max_tokens = 0;
      continue;
    }
    check_ending(spec, i, model.tokenizer);
    if (spec.sent.ended) continue;
    spec.sent.regenerate = repeats_scores;
    if (!repeats_scores) request.forced = spec.sent.tokens;
  }
}

}  // namespace baleen
