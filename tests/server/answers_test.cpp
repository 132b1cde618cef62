// How the engine's tokens are worded, whole and streamed.

#include "server/test_server.h"

namespace baleen {
namespace {

using Answers = ServerTest;
using T = TinyTokenizer;

constexpr auto bytes = ScriptedService::bytes;

double logprob(TokenId token) { return ScriptedService::score(token, 0).logprob; }

Json usage(int prompt, int completion, int cached) {
  return {{"prompt_tokens", prompt},
          {"completion_tokens", completion},
          {"total_tokens", prompt + completion},
          {"prompt_tokens_details", {{"cached_tokens", cached}}}};
}

Json first_choice(const Answer& answer) { return answer.json().at("choices").at(0); }

// The value at `pointer` in each chunk that has it.
Json each(const Answer& stream, const char* pointer) {
  Json values = Json::array();
  for (const Json& chunk : stream.events()) {
    if (chunk.contains(Json::json_pointer(pointer))) values.push_back(chunk[Json::json_pointer(pointer)]);
  }
  return values;
}

TEST_F(Answers, Completion) {
  Answer answer = post(kCompletions, merged(kPrompt, R"({"max_tokens": 3})"), "X-Request-Id: r-1\r\n");
  Json json = answer.json();
  EXPECT_EQ(answer.headers["content-type"], "application/json");
  EXPECT_EQ(answer.headers["x-request-id"], "r-1");
  EXPECT_GT(json["created"], 1'700'000'000);
  EXPECT_EQ(json["usage"], usage(3, 3, 1));
  json.erase("created");
  json.erase("usage");
  EXPECT_EQ(json, R"({"id": "cmpl-r-1", "object": "text_completion", "model": "tiny", "choices": [
      {"index": 0, "text": "abc", "logprobs": null, "finish_reason": "length", "stop_reason": null}]})"_j);
}

TEST_F(Answers, BatchesAreIndexedByPromptThenChoiceAndCountEachPromptOnce) {
  Json json = complete(R"({"prompt": [[65], [66, 66]], "n": 2, "max_tokens": 1, "echo": true})").json();
  Json seen = Json::array();
  for (Json& choice : json["choices"]) seen.push_back(Json::array({choice["index"], choice["text"]}));
  EXPECT_EQ(seen, R"([[0, "Aa"], [1, "Aa"], [2, "BBa"], [3, "BBa"]])"_j);
  EXPECT_EQ(json["usage"], usage(3, 4, 1));
}

TEST_F(Answers, TokensCanBeSpeltAsIdsAndIdsAsTokens) {
  Json json = complete(R"({"max_tokens": 2, "logprobs": 0, "return_tokens_as_token_ids": true})").json();
  EXPECT_EQ(json["choices"][0]["logprobs"]["tokens"], R"(["token_id:97", "token_id:98"])"_j);
  json = post("/tokenize", merged(kPrompt, R"({"return_token_strs": true})")).json();
  EXPECT_EQ(json["token_strs"], Json::array({"<|bos|>", "x", "y"}));
}

TEST_F(Answers, ChatWithLogprobsAndTokenIds) {
  engine.answer_with({0xC3, 0xA9, T::kEos});
  Json json = chat(R"({"logprobs": true, "top_logprobs": 1, "return_token_ids": true})").json();
  Json choice = json["choices"][0];
  EXPECT_EQ(json["object"], "chat.completion");
  EXPECT_EQ(json["prompt_token_ids"], Json({T::kBos, T::kUser, int{'q'}, T::kEos, T::kAssistant}));
  EXPECT_EQ(choice["message"], R"({"role": "assistant", "content": "é"})"_j);
  EXPECT_EQ(choice["finish_reason"], "stop");
  EXPECT_EQ(choice["stop_reason"], nullptr);
  EXPECT_EQ(choice["token_ids"], Json({0xC3, 0xA9, T::kEos}));
  const Json top = {{"token", "0"}, {"logprob", logprob('0')}, {"bytes", {48}}};
  EXPECT_EQ(choice["logprobs"]["content"].size(), 3U);
  EXPECT_EQ(choice["logprobs"]["content"][0], Json({{"token", "bytes:\\xc3"},
                                                    {"logprob", logprob(0xC3)},
                                                    {"bytes", {0xC3}},
                                                    {"top_logprobs", Json::array({top})}}));
}

TEST_F(Answers, ChatEchoRepeatsOnlyTheAssistantsOwnMessage) {
  EXPECT_EQ(first_choice(chat(R"({"echo": true})"))["message"]["content"], "abc");
  const Answer continued = chat(
      R"({"echo": true, "continue_final_message": true, "messages": [{"role": "assistant", "content": "So "}]})");
  EXPECT_EQ(first_choice(continued)["message"]["content"], "So abc");
}

TEST_F(Answers, EchoScoresEveryPromptTokenAndOneMore) {
  Json choice = first_choice(complete(R"({"prompt": "é0", "echo": true, "logprobs": 1, "max_tokens": 1})"));
  constexpr TokenId kAcute = 270;
  EXPECT_EQ(choice["text"], "é0a");
  EXPECT_EQ(choice["logprobs"]["tokens"], R"(["<|bos|>", "é", "0", "a"])"_j);
  EXPECT_EQ(choice["logprobs"]["text_offset"], "[0, 0, 1, 2]"_j);
  EXPECT_EQ(choice["logprobs"]["token_logprobs"],
            Json({nullptr, logprob(kAcute), logprob('0'), logprob('a')}));
  EXPECT_EQ(choice["logprobs"]["top_logprobs"], Json({nullptr,
                                                      {{"0", logprob('0')}, {"é", logprob(kAcute)}},
                                                      {{"0", logprob('0')}},
                                                      {{"0", logprob('0')}, {"a", logprob('a')}}}));

  Json scored = first_choice(complete(R"({"echo": true, "logprobs": 0, "max_tokens": 0})"));
  EXPECT_EQ(scored["text"], "xy");
  EXPECT_EQ(scored["logprobs"]["token_logprobs"], Json({nullptr, logprob('x'), logprob('y')}));
}

TEST_F(Answers, PromptLogprobsAreKeyedByIdAndKeepTheirOwnCount) {
  Json choice =
      first_choice(complete(R"({"prompt": [1, 53], "prompt_logprobs": 1, "echo": true, "logprobs": 3})"));
  const auto entry = [](TokenId token, int rank, const char* text) {
    return Json{{"logprob", logprob(token)}, {"rank", rank}, {"decoded_token", text}};
  };
  EXPECT_EQ(choice["prompt_logprobs"],
            Json({nullptr, {{"48", entry(48, 1, "0")}, {"53", entry(53, 6, "5")}}}));
  EXPECT_EQ(choice["logprobs"]["top_logprobs"][1].size(), 4U);
}

TEST_F(Answers, AStreamSendsNoChunkBeforeTheFirstToken) {
  Client client(port());
  begin(client, kChat, merged(kMessages, R"({"stream": true})"));
  EXPECT_EQ(client.receive_head().headers["content-type"], "text/event-stream; charset=utf-8");
  engine.emit(0, {});
  engine.emit(0, bytes("a"));
  Json chunk = Json::parse(*client.receive_event());
  EXPECT_EQ(chunk["object"], "chat.completion.chunk");
  EXPECT_EQ(chunk["choices"], R"([{"index": 0, "delta": {"role": "assistant", "content": "a"},
      "logprobs": null, "finish_reason": null}])"_j);
  engine.emit(0, {T::kEos}, Finish::kStop);
  EXPECT_EQ(Json::parse(*client.receive_event())["choices"], R"([{"index": 0, "delta": {"content": ""},
      "logprobs": null, "finish_reason": "stop", "stop_reason": null}])"_j);
  EXPECT_EQ(client.receive_event(), "[DONE]");
  EXPECT_EQ(client.receive_event(), std::nullopt);
}

TEST_F(Answers, UsageComesOnlyWhereItIsAskedFor) {
  const auto stream = [&](std::string_view stream_options) {
    return complete(
        fmt::format(R"({{"stream": true, "max_tokens": 2, "stream_options": {}}})", stream_options));
  };
  EXPECT_EQ(each(stream("{}"), "/usage"), Json::array());
  const Answer last = stream(R"({"include_usage": true})");
  EXPECT_EQ(each(last, "/usage"), Json::array({usage(3, 2, 1)}));
  EXPECT_EQ(last.events().back()["choices"], Json::array());
  EXPECT_EQ(each(stream(R"({"include_usage": true, "continuous_usage_stats": true})"), "/usage"),
            Json({usage(3, 1, 1), usage(3, 2, 1), usage(3, 2, 1)}));
}

TEST_F(Answers, AStreamNeverSplitsACharacter) {
  engine.answer_with(bytes("€\xFF\xE2"));
  EXPECT_EQ(each(complete(R"({"stream": true, "max_tokens": 5})"), "/choices/0/text"),
            R"(["", "", "€", "\ufffd", "\ufffd"])"_j);
}

TEST_F(Answers, AStopStringEndsTheSameWayHoweverUpdatesAreGrouped) {
  const std::string body = R"({"stop": ["zz", "cde"], "logprobs": 0, "return_token_ids": true})";
  for (const size_t group : {1, 2, 3, 4, 7, 100}) {
    SCOPED_TRACE(group);
    engine.answer_with(bytes("acbcdefg"), group);
    Json whole = complete(body).json();
    EXPECT_EQ(whole["usage"], usage(3, 6, 1));
    Json& choice = whole["choices"][0];
    EXPECT_EQ(Json({choice["text"], choice["finish_reason"], choice["stop_reason"]}),
              R"(["acb", "stop", "cde"])"_j);
    EXPECT_EQ(choice["token_ids"], Json(bytes("acbcde")));
    EXPECT_EQ(choice["logprobs"]["text_offset"], "[0, 1, 2, 3, 4, 5]"_j);

    const Answer stream = complete(merged(body, R"({"stream": true})"));
    EXPECT_EQ(each(stream, "/choices/0/text"), R"(["a", "", "cb", "", "", ""])"_j);
    EXPECT_EQ(each(stream, "/choices/0/logprobs/token_logprobs/0"), choice["logprobs"]["token_logprobs"]);
  }
}

TEST_F(Answers, AStopStringCancelsOnlyItsOwnChoice) {
  Client client(port());
  begin(client, kCompletions, merged(kPrompt, R"({"stop": "b", "n": 2})"));
  engine.emit(1, bytes("ab"));
  ASSERT_TRUE(eventually([&] { return engine.cancelled(1); }));
  engine.emit(1, bytes("late"), Finish::kCancelled);
  engine.emit(0, {'z', T::kEos}, Finish::kStop);
  Json json = client.receive().json();
  EXPECT_EQ(Json({json["choices"][0]["text"], json["choices"][1]["text"]}), Json::array({"z", "a"}));
  EXPECT_EQ(json["usage"]["completion_tokens"], 4);
  EXPECT_FALSE(engine.cancelled(0));
}

TEST_F(Answers, StoppingOptions) {
  engine.answer_with({'a', T::kBos, 'b', 'c'});
  const auto outcome = [&](std::string_view changes) {
    Json choice = first_choice(complete(merged(R"({"max_tokens": 8})", changes)));
    return Json({choice["text"], choice["finish_reason"], choice["stop_reason"]});
  };
  EXPECT_EQ(outcome(R"({"stop": "bc", "include_stop_str_in_output": true})"), R"(["abc", "stop", "bc"])"_j);
  EXPECT_EQ(outcome(R"({"stop": "b", "min_tokens": 3})"), R"(["abca", "stop", "b"])"_j);
  EXPECT_EQ(outcome(R"({"stop": "c", "max_tokens": 4})"), R"(["ab", "stop", "c"])"_j);
  EXPECT_EQ(outcome(R"({"stop": ["", "bcX"], "max_tokens": 4})"), R"(["abc", "length", null])"_j);
  EXPECT_EQ(outcome(R"({"stop_token_ids": [99]})"), R"(["ab", "stop", 99])"_j);
  EXPECT_EQ(outcome(R"({"stop_token_ids": [99], "include_stop_str_in_output": true})"),
            R"(["abc", "stop", 99])"_j);
  EXPECT_EQ(outcome(R"({"skip_special_tokens": false, "max_tokens": 2})"),
            R"(["a<|bos|>", "length", null])"_j);
}

TEST_F(Answers, WithNoTokenizerEverythingIsIds) {
  model.drop_tokenizer();
  Json choice = first_choice(complete(R"({"prompt": [7], "max_tokens": 2, "echo": true, "logprobs": 0})"));
  EXPECT_EQ(choice["text"], "");
  EXPECT_EQ(choice["token_ids"], "[97, 98]"_j);
  EXPECT_EQ(choice["logprobs"]["tokens"], R"(["token_id:7", "token_id:97", "token_id:98"])"_j);
  const Json generated =
      post("/generate", R"({"input_ids": [7], "sampling_params": {"max_new_tokens": 1}})").json();
  EXPECT_EQ(generated.at("output_ids"), "[97]"_j);
  EXPECT_FALSE(generated.contains("text"));

  EXPECT_TRUE(is_error(complete(), 400, "prompt", "--skip-tokenizer-init"));
  EXPECT_TRUE(is_error(complete(R"({"prompt": [7], "stop": "a"})"), 400, "stop", "--skip-tokenizer-init"));
  EXPECT_TRUE(is_error(chat(), 400, "messages", "--skip-tokenizer-init"));
  EXPECT_TRUE(is_error(post("/tokenize", kPrompt), 400, nullptr, "--skip-tokenizer-init"));
  EXPECT_TRUE(is_error(post("/detokenize", R"({"tokens": []})"), 400, nullptr, "--skip-tokenizer-init"));
  EXPECT_TRUE(is_error(get("/tokenizer_info"), 400, nullptr, "--skip-tokenizer-init"));
}

TEST_F(Answers, Generate) {
  Json json = post("/generate", R"({"text": "xy", "rid": "r", "sampling_params": {"stop": "b"},
      "return_logprob": true, "logprob_start_len": 1, "top_logprobs_num": 1, "return_text_in_logprobs": true})")
                  .json();
  const auto triple = [](char c) { return Json({logprob(c), int{c}, std::string(1, c)}); };
  const Json top = Json::array({triple('0')});
  EXPECT_GE(json["meta_info"]["e2e_latency"], 0);
  json["meta_info"].erase("e2e_latency");
  EXPECT_EQ(json, Json({{"text", "a"},
                        {"output_ids", {97, 98}},
                        {"meta_info",
                         {{"id", "r"},
                          {"finish_reason", {{"type", "stop"}, {"matched", "b"}}},
                          {"prompt_tokens", 3},
                          {"completion_tokens", 2},
                          {"cached_tokens", 1},
                          {"input_token_logprobs", {{nullptr, 120, "x"}, triple('y')}},
                          {"output_token_logprobs", {triple('a'), triple('b')}},
                          {"input_top_logprobs", {nullptr, top}},
                          {"output_top_logprobs", {top, top}}}}}));

  Json batch = post("/generate", R"({"text": ["a"], "sampling_params": {"max_new_tokens": 2}})").json();
  EXPECT_EQ(batch.at(0)["meta_info"]["finish_reason"], R"({"type": "length", "length": 2})"_j);
}

TEST_F(Answers, GenerateStreamsAllTheTextSoFar) {
  Client client(port());
  begin(client, "/generate", R"({"text": ["x", "y"], "stream": true})");
  client.receive_head();
  const auto next = [&] {
    Json chunk = Json::parse(*client.receive_event());
    return Json({chunk["index"], chunk["text"], chunk["meta_info"]["finish_reason"]});
  };
  engine.emit(1, bytes("a"));
  EXPECT_EQ(next(), R"([1, "a", null])"_j);
  engine.emit(1, {'b', T::kEos}, Finish::kStop);
  EXPECT_EQ(next(), R"([1, "ab", {"type": "stop", "matched": 257}])"_j);
}

TEST_F(Answers, TheTokenizersRoutes) {
  EXPECT_EQ(post("/tokenize", kPrompt).json(),
            R"({"tokens": [256, 120, 121], "count": 3, "max_model_len": 100000})"_j);
  EXPECT_EQ(post("/tokenize", R"({"prompt": "x", "add_special_tokens": false})").json()["tokens"], "[120]"_j);
  EXPECT_EQ(post("/tokenize", kMessages).json()["tokens"], "[256, 259, 113, 257, 260]"_j);
  EXPECT_EQ(post("/detokenize", R"({"tokens": [256, 120, 299]})").json(), R"({"prompt": "<|bos|>x"})"_j);
  EXPECT_TRUE(is_error(post("/tokenize", "{}"), 400, "prompt"));
  EXPECT_TRUE(is_error(post("/detokenize", "{}"), 400, "tokens"));
  EXPECT_TRUE(is_error(post("/detokenize", R"({"tokens": [300]})"), 400, "tokens", "300"));

  Json info = get("/tokenizer_info").json();
  EXPECT_EQ(Json({info["bos_token"], info["eos_token"], info["pad_token"], info.at("unk_token")}),
            R"(["<|bos|>", "<|eos|>", "<|eos|>", null])"_j);
  EXPECT_EQ(info["chat_template"], model.encoder->chat_template());
}

TEST_F(Answers, TheRoutesThatDescribeTheServer) {
  Json models = get("/v1/models").json()["data"];
  EXPECT_EQ(Json({models[0]["id"], models[1]["id"], models[0]["root"], models[0]["max_model_len"]}),
            R"(["tiny", "org/alias", "models/tiny", 100000])"_j);
  EXPECT_EQ(get("/v1/models/org%2Falias").json(), models[1]);
  EXPECT_EQ(get("/v1/models/").json()["data"], models);
  EXPECT_TRUE(is_error(get("/v1/models/other%2"), 404, "model"));
  EXPECT_EQ(get("/version").json()["numerics"], "scripted");
  for (const std::string prefix : {"/", "/get_"}) {
    EXPECT_EQ(get(prefix + "model_info").json()["model_path"], "models/tiny");
    EXPECT_EQ(get(prefix + "server_info").json()["max_total_num_tokens"], 128'000);
  }
  engine.set_stats({{.waiting = 2, .running = 3, .used_pages = 2000}});
  Json load = get("/v1/loads?include=core").json()["loads"][0];
  EXPECT_EQ(Json({load["num_waiting_reqs"], load["num_running_reqs"], load["num_used_tokens"],
                  load["token_usage"]}),
            "[2, 3, 32000, 0.25]"_j);
}

}  // namespace
}  // namespace baleen
