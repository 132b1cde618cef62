// Gives one body to every route that reads one. Each must either refuse it as the client's fault, or make a
// job that the engine accepts and whose answers are valid JSON.

#include <algorithm>
#include <cstdint>
#include <nlohmann/json.hpp>

#include "server/errors.h"
#include "server/job.h"
#include "server/tiny_model.h"
#include "server/tokenize.h"

namespace baleen {
namespace {

constexpr int kMostTokens = 6;
constexpr size_t kMostChoices = 3;

void check_json(const std::string& text) { require(nlohmann::json::accept(text), "not JSON: {}", text); }

void answer(Job job, const ServedModel& model, const std::vector<TokenId>& script) {
  std::vector<Choice> choices;
  job.choices.resize(std::min(job.choices.size(), kMostChoices));
  for (const ChoiceSpec& spec : job.choices) {
    Request request = spec.request;
    request.prompt = spec.prompt->tokens;
    try {
      validate(request, model.service.info());
    } catch (const BadRequest& error) {
      fail("a job was made that the engine refuses: {}", error.what());
    }
    request.max_tokens = std::min(request.max_tokens, kMostTokens);
    Choice& choice = choices.emplace_back(spec, choices.size(), model.tokenizer);
    if (choice.ending()) continue;  // before it was resumed
    for (Update& update : ScriptedService::play(request, script, 2)) choice.absorb(std::move(update));

    std::string streamed;
    const size_t chunks = std::max<size_t>(choice.size(), 1);
    for (size_t i = 0; i < chunks; ++i) {
      const Slice slice{
          .begin = i, .end = std::min(i + 1, choice.size()), .first = i == 0, .last = i + 1 == chunks};
      check_json(job.format->chunk(choice, slice));
      streamed += choice.text(slice);
    }
    require(streamed == choice.text(choice.whole()), "the chunks do not join to the whole");
  }
  check_json(job.format->whole(choices));
  check_json(job.format->last_chunk(choices).value_or("{}"));
}

template <class Attempt>
void allowing_refusal(const Attempt& attempt) {
  try {
    attempt();
  } catch (const std::exception&) {
    const ApiError error = current_api_error();
    if (error.status >= 500) throw;
    check_json(error_json(error));
  }
}

void serve(std::string_view text, const ServedModel& model) {
  const Body body(text);
  // The engine says the body's own last bytes, so that stop strings can be hit and characters split.
  const auto script =
      ScriptedService::bytes(text.substr(text.size() - std::min<size_t>(text.size(), kMostTokens)));
  for (const auto read : {read_completion, read_chat_completion, read_generate}) {
    allowing_refusal([&] {
      answer(read(body, model, {.id = "id", .role = text.size() % 2 == 0 ? Role::kPrefill : Role::kDecode}),
             model, script);
    });
  }
  for (const auto convert : {tokenize, detokenize})
    allowing_refusal([&] { check_json(convert(body, model)); });
}

}  // namespace
}  // namespace baleen

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace baleen;
  static TinyModel tiny;
  tiny.service.share_prompts();
  ServedModel model = tiny.served;
  const auto syntax = static_cast<CallSyntax>(size % 7);
  const auto encoder = make_prompt_encoder(
      tiny.tokenizer, {.chat_template = "{{ messages }}{{ tools }}", .calls = syntax, .reasons = true});
  if (syntax != CallSyntax::kNone) model.prompt_encoder = encoder.get();
  if (size % 4 == 0) {
    model.tokenizer = nullptr;
    model.prompt_encoder = nullptr;
  }
  allowing_refusal([&] { serve({reinterpret_cast<const char*>(data), size}, model); });
  return 0;
}
