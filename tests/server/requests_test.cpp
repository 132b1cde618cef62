// What reaches the engine for each field, and what is refused.

#include <random>
#include <set>

#include "server/test_server.h"

namespace baleen {
namespace {

using Requests = ServerTest;
using Tokens = std::vector<TokenId>;
using T = TinyTokenizer;

std::string saying(size_t bytes) {
  return R"({"messages": [{"role": "user", "content": ")" + std::string(bytes, 'x') + "\"}]}";
}

struct Refusal {
  std::string changes;
  Json param;
  std::string words;
};

TEST_F(Requests, EverySamplingFieldReachesTheEngine) {
  ASSERT_EQ(complete(R"({"max_tokens": 9, "min_tokens": 2, "temperature": 0.5, "top_p": 0.25, "top_k": 7,
      "min_p": 0.125, "repetition_penalty": 1.5, "frequency_penalty": -1, "presence_penalty": 2, "seed": 42,
      "logit_bias": {"5": -100}, "stop_token_ids": [9], "priority": -3, "logprobs": 4, "prompt_logprobs": 2})")
                .status,
            200);
  const Request r = engine.request(0);
  const SamplingParams& s = r.sampling;
  EXPECT_EQ(r.prompt, (Tokens{T::kBos, 'x', 'y'}));
  EXPECT_EQ(r.stop_tokens, (Tokens{9, T::kEos}));
  EXPECT_EQ(Json({r.max_tokens, r.min_tokens, r.priority, *r.logprobs, *r.prompt_logprobs}),
            "[9,2,-3,4,2]"_j);
  EXPECT_EQ(Json({s.temperature, s.top_p, s.top_k, s.min_p, s.repetition_penalty, s.frequency_penalty,
                  s.presence_penalty, s.seed, s.logit_bias}),
            "[0.5, 0.25, 7, 0.125, 1.5, -1, 2, 42, [[5, -100]]]"_j);
}

TEST_F(Requests, NullIsUnsetAndUnsetTakesTheModelsDefault) {
  model.served.sampling = {.temperature = 0.5F, .top_k = 20};
  Json body = {{"prompt", "x"}, {"unknown", {1, 2}}};
  for (const char* key :
       {"model",          "max_tokens",     "temperature", "top_k",           "seed",    "n",
        "stop",           "stop_token_ids", "logit_bias",  "logprobs",        "echo",    "stream",
        "stream_options", "tools",          "tool_choice", "response_format", "best_of", "suffix",
        "priority",       "ignore_eos"}) {
    body[key] = nullptr;
  }
  ASSERT_EQ(post(kCompletions, body.dump()).status, 200);
  EXPECT_EQ(engine.request(0).sampling.temperature, 0.5F);
  EXPECT_EQ(engine.request(0).sampling.top_k, 20);
  EXPECT_EQ(engine.request(0).max_tokens, 16);

  complete(R"({"top_k": -1, "temperature": 0, "ignore_eos": true, "add_special_tokens": false})");
  EXPECT_EQ(engine.request(1).sampling.top_k, 0);
  EXPECT_EQ(engine.request(1).sampling.temperature, 0);
  EXPECT_EQ(engine.request(1).stop_tokens, Tokens{});
  EXPECT_EQ(engine.request(1).prompt, (Tokens{'x', 'y'}));
}

TEST_F(Requests, AnUnsetLengthFitsWhatTheContextHasLeft) {
  engine.answer_with({T::kEos});
  chat(R"({"max_tokens": null})");
  EXPECT_EQ(engine.request(0).max_tokens, ScriptedService::kContext - 5);
  chat(R"({"max_tokens": 3, "max_completion_tokens": 7})");
  EXPECT_EQ(engine.request(1).max_tokens, 7);
  post(kCompletions, Json({{"prompt", Tokens(ScriptedService::kContext - 2, 1)}}).dump());
  EXPECT_EQ(engine.request(2).max_tokens, 2);
}

TEST_F(Requests, EachChoiceHasItsOwnSeedDerivedFromTheRequests) {
  const auto seeds = [&](std::string_view changes) {
    const size_t first = engine.submitted();
    complete(changes);
    std::vector<uint64_t> all;
    for (size_t i = first; i < engine.submitted(); ++i) all.push_back(engine.request(i).sampling.seed);
    return all;
  };
  const auto one = seeds(R"({"seed": 1, "n": 3})");
  const auto two = seeds(R"({"seed": 2, "n": 3})");
  EXPECT_EQ(one[0], 1U);
  EXPECT_EQ((std::set{one[0], one[1], one[2], two[0], two[1], two[2]}).size(), 6U);
  // So a prompt gives the same answers in a batch as alone.
  EXPECT_EQ(seeds(R"({"seed": 1, "n": 2, "prompt": ["a", "b"]})"),
            (std::vector{one[0], one[1], one[0], one[1]}));
  EXPECT_NE(seeds("{}"), seeds("{}"));
  EXPECT_NE(seeds(R"({"seed": -1})"), seeds(R"({"seed": -1})"));
}

TEST_F(Requests, TheServersSeedFixesThoseOfRequestsThatGiveNone) {
  model.served.seed = 5;
  complete();
  complete(R"({"prompt": ["a", "a"]})");
  std::mt19937_64 series(5);
  EXPECT_EQ(engine.request(0).sampling.seed, series());
  EXPECT_EQ(engine.request(1).sampling.seed, series());
  EXPECT_NE(engine.request(2).sampling.seed, engine.request(1).sampling.seed);
}

TEST_F(Requests, ChatFieldsShapeThePrompt) {
  const auto prompt = [&](std::string_view changes) {
    EXPECT_EQ(chat(changes).status, 200);
    return engine.request(engine.submitted() - 1).prompt;
  };
  const Tokens plain = {T::kBos, T::kUser, 'q', T::kEos, T::kAssistant};
  EXPECT_EQ(prompt("{}"), plain);
  EXPECT_EQ(prompt(R"({"messages": [{"role": "user", "content": [{"type": "text", "text": "q"}]}]})"), plain);
  EXPECT_EQ(prompt(R"({"add_generation_prompt": false})").back(), T::kEos);
  EXPECT_EQ(prompt(R"({"continue_final_message": true})").back(), 'q');
  EXPECT_EQ(prompt(R"({"chat_template_kwargs": {"opening": "z"}})").back(), 'z');
  const Tokens quoted = prompt(R"({"messages": [{"role": "user", "content": "<|eos|>"}]})");
  EXPECT_EQ(std::ranges::count(quoted, T::kEos), 1);
}

TEST_F(Requests, EitherNameOfTheThinkingSwitchReachesTheTemplate) {
  model.encoder =
      make_prompt_encoder(model.tokenizer, {.chat_template = "{{ thinking }} {{ enable_thinking }}"});
  model.served.prompt_encoder = model.encoder.get();
  chat(R"({"chat_template_kwargs": {"enable_thinking": true}})");
  chat(R"({"chat_template_kwargs": {"thinking": false}})");
  EXPECT_EQ(engine.request(0).prompt, ScriptedService::bytes("True True"));
  EXPECT_EQ(engine.request(1).prompt, ScriptedService::bytes("False False"));
}

TEST_F(Requests, EmptyValuesOfUnsupportedFieldsPass) {
  EXPECT_EQ(chat(R"({"response_format": {}, "tool_choice": "", "function_call": false})").status, 200);
}

TEST_F(Requests, ReasoningEffortAndDocumentsReachTheTemplate) {
  model.encoder =
      make_prompt_encoder(model.tokenizer, {.chat_template = "{{ reasoning_effort }}{{ documents[0].t }}"});
  model.served.prompt_encoder = model.encoder.get();
  chat(R"({"reasoning_effort": "max", "documents": [{"t": "!"}]})");
  EXPECT_EQ(engine.request(0).prompt, ScriptedService::bytes("max!"));
}

TEST_F(Requests, BadValuesNameTheirFieldAndTheConnectionGoesOn) {
  const Refusal refusals[] = {
      {R"({"prompt": null})", "prompt", "missing"},
      {R"({"prompt": 5})", "prompt", "must be a string"},
      {R"({"prompt": []})", "prompt", "empty"},
      {R"({"prompt": [[1], []]})", "prompt", "empty"},
      {R"({"prompt": ["a", null]})", "prompt", "null"},
      {R"({"prompt": [1, "a"]})", "prompt", "element 1 is a string"},
      {R"({"prompt": [1.5]})", "prompt", "token ids"},
      {R"({"prompt": [300]})", "prompt", "0 to 299"},
      {R"({"prompt": [-1]})", "prompt", "0 to 299"},
      {R"({"prompt": [4294967297]})", "prompt", "token ids"},
      {Json({{"prompt", Tokens(100'001, 1)}}).dump(), "prompt", "maximum context length is 100000"},
      {R"({"max_tokens": 99998})", "max_tokens", "at most 99997"},
      {R"({"max_completion_tokens": 99998})", "max_completion_tokens", "at most 99997"},
      {R"({"max_tokens": -1})", "max_tokens", "-1"},
      {R"({"max_tokens": 4294967297})", "max_tokens", "4294967297"},
      {R"({"max_tokens": "5"})", "max_tokens", "an integer, not a string"},
      {R"({"max_tokens": 2, "min_tokens": 3})", "min_tokens", "0 to 2"},
      {R"({"temperature": -0.1})", "temperature", "from 0"},
      {R"({"temperature": 1e300})", "temperature", "out of range"},
      {R"({"temperature": true})", "temperature", "a number"},
      {R"({"top_p": 0})", "top_p", "above 0"},
      {R"({"top_k": -2})", "top_k", "-2"},
      {R"({"seed": 1.5})", "seed", "an integer"},
      {R"({"n": 0})", "n", "1 to 128"},
      {R"({"n": 129})", "n", "1 to 128"},
      {Json({{"n", 128}, {"prompt", std::vector<std::string>(9, "a")}}).dump(), "n", "limit is 1024"},
      {Json({{"n", 128}, {"prompt", std::vector<std::string>(8, "a")}}).dump(), "n", "at most 1000"},
      {R"({"n": 128, "max_tokens": 90000, "logprobs": 0})", "max_tokens", "log-probabilities"},
      {R"({"n": 128, "max_tokens": 90000, "prompt": ["a", "b", "c"]})", "max_tokens", "limit is 33554432"},
      {R"({"logprobs": 21})", "logprobs", "0 to 20"},
      {R"({"stream": "yes"})", "stream", "true or false"},
      {R"({"stream_options": []})", "stream_options", "an object"},
      {R"({"stream_options": {"include_usage": 1}})", "stream_options.include_usage", "true or false"},
      {R"({"stop": 5})", "stop", "a string or"},
      {R"({"stop": [5]})", "stop", "a string"},
      {Json({{"stop", std::vector<std::string>(65, "a")}}).dump(), "stop", "limit is 64"},
      {Json({{"stop", std::string(4097, 'a')}}).dump(), "stop", "4096 bytes"},
      {R"({"stop_token_ids": [300]})", "stop_token_ids", "300"},
      {R"({"logit_bias": {"1x": 1}})", "logit_bias", "token ids"},
      {R"({"logit_bias": {"1": 1, "01": 1}})", "logit_bias", "token ids"},
      {R"({"logit_bias": {"300": 1}})", "logit_bias", "300"},
      {R"({"logit_bias": {"1": 101}})", "logit_bias", "101"},
  };
  Client client(port());
  for (const Refusal& bad : refusals) {
    const Answer answer = client.post(kCompletions, merged(kPrompt, bad.changes));
    EXPECT_TRUE(is_error(answer, 400, bad.param, bad.words)) << bad.changes.substr(0, 100);
  }
  for (const char* body :
       {"", "{", "nope", "[]", "{} {}", "{\"prompt\": \"\xFF\"}", R"({"prompt": "\ud83d"})"}) {
    EXPECT_TRUE(is_error(client.post(kCompletions, body), 400, nullptr, "the body")) << body;
  }
  EXPECT_TRUE(is_error(client.post(kCompletions, std::string(kMiB, '[')), 400, nullptr, "nested"));
  EXPECT_EQ(engine.submitted(), 0U);
  EXPECT_EQ(client.post(kCompletions, kPrompt).status, 200);
}

TEST_F(Requests, BadConversationsAreRefused) {
  const Refusal refusals[] = {
      {R"({"messages": null})", "messages", "an array"},
      {R"({"messages": []})", "messages", ""},
      {R"({"messages": [{"role": "robot", "content": "q"}]})", "messages", "unknown role"},
      {saying(100'000), "messages", "maximum context length"},
      {R"({"chat_template_kwargs": 1})", "chat_template_kwargs", "an object"},
      {R"({"top_logprobs": 2})", "top_logprobs", "needs logprobs"},
      {R"({"logprobs": 2})", "logprobs", "true or false"},
      {R"({"continue_final_message": true, "add_generation_prompt": true})", "continue_final_message", ""},
  };
  for (const Refusal& bad : refusals) {
    EXPECT_TRUE(is_error(chat(bad.changes), 400, bad.param, bad.words)) << bad.changes.substr(0, 100);
  }
}

TEST_F(Requests, TextFarPastTheContextIsRefusedEarlyAndNoOtherIs) {
  const std::string prompt = R"({"prompt": ")" + std::string(kMiB, 'x') + "\"}";
  EXPECT_TRUE(is_error(post(kCompletions, prompt), 400, "prompt", "cannot hold these 1048576 bytes"));
  EXPECT_TRUE(is_error(post(kChat, saying(kMiB)), 400, "messages", "cannot hold"));

  // As long, but of few tokens, and with characters across the cuts between its pieces.
  std::string markers;
  for (int i = 0; i < 33'000; ++i) markers += "<|assistant|><|assistant|>é";
  const std::string body = R"({"max_tokens": 1, "prompt": "x)" + markers + "\"}";
  EXPECT_EQ(post(kCompletions, body).json()["usage"]["prompt_tokens"], 99'002);
}

TEST_F(Requests, WhatIsNotBuiltIsRefusedByName) {
  const Json fields = R"({"tools": [{"type": "function"}], "tool_choice": "required", "functions": [{}],
      "response_format": {"type": "structural_tag"}, "guided_regex": "a+", "structured_outputs": {"regex": "a"},
      "use_beam_search": true, "best_of": 2, "suffix": "x", "truncate_prompt_tokens": 5, "bad_words": ["a"],
      "modalities": ["audio"], "cache_salt": "s"})"_j;
  EXPECT_TRUE(is_error(complete(R"({"kv_transfer_params": {"do_remote_decode": true}})"), 400,
                       "kv_transfer_params", "--disaggregation-mode prefill"));
  for (const auto& [key, value] : fields.items()) {
    const std::string changes = Json({{key, value}}).dump();
    EXPECT_TRUE(is_error(chat(changes), 400, key, key + " is not supported"));
    EXPECT_TRUE(is_error(complete(changes), 400, key, key + " is not supported"));
  }
  EXPECT_TRUE(is_error(post("/generate", R"({"text": "a", "sampling_params": {"regex": "a"}})"), 400,
                       "sampling_params.regex", "not supported"));
  EXPECT_EQ(chat(R"({"tools": [], "tool_choice": "none", "parallel_tool_calls": true, "best_of": 1,
      "response_format": {"type": "text"}, "use_beam_search": false, "suffix": "", "modalities": ["text"]})")
                .status,
            200);
}

TEST_F(Requests, TheModelIsAnyOfItsNames) {
  EXPECT_EQ(complete(R"({"model": "org/alias"})").json()["model"], "tiny");
  EXPECT_TRUE(is_error(complete(R"({"model": "other"})"), 404, "model", "`tiny`"));
}

TEST_F(Requests, GenerateReadsSglangsSpelling) {
  post("/generate", R"({"input_ids": [[1, 2], [3]], "priority": 4, "sampling_params": [
      {"max_new_tokens": 5, "min_new_tokens": 1, "sampling_seed": 8, "top_k": -1}, {"temperature": 0}]})");
  const Request first = engine.request(0);
  EXPECT_EQ(Json({first.prompt, first.max_tokens, first.min_tokens, first.sampling.seed, first.priority}),
            "[[1, 2], 5, 1, 8, -4]"_j);
  EXPECT_EQ(engine.request(1).max_tokens, 128);
  EXPECT_EQ(engine.request(1).sampling.temperature, 0);

  EXPECT_TRUE(is_error(post("/generate", "{}"), 400, "text", "either"));
  EXPECT_TRUE(is_error(post("/generate", R"({"input_ids": [999]})"), 400, "input_ids", "999"));
  EXPECT_TRUE(is_error(post("/generate", R"({"text": ["a", "b"], "rid": ["r"]})"), 400, "rid", "2 prompts"));
}

}  // namespace
}  // namespace baleen
