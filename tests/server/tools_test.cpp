// Reasoning and tool calls, as clients see them.

#include "server/test_server.h"

namespace baleen {
namespace {

constexpr std::string_view kTwoCalls =
    "Hm.</think><｜tool▁calls▁begin｜><｜tool▁call▁begin｜>f<｜tool▁sep｜>{\"é\": 1}<｜tool▁call▁end｜>"
    "<｜tool▁call▁begin｜>g<｜tool▁sep｜>{}<｜tool▁call▁end｜><｜tool▁calls▁end｜>";

class Tools : public ServerTest {
 protected:
  Tools() {
    model.encoder = make_prompt_encoder(
        model.tokenizer, {.chat_template = "{{ tools | tojson }}{{ messages[-1].content }}<think>",
                          .calls = CallSyntax::kDeepseekV31,
                          .reasons = true});
    model.served.prompt_encoder = model.encoder.get();
    say(kTwoCalls);
  }

  void say(std::string_view text) {
    std::vector<TokenId> tokens = ScriptedService::bytes(text);
    tokens.push_back(TinyTokenizer::kEos);
    engine.answer_with(tokens);
  }

  Answer ask(const Json& changes = Json::object()) {
    const std::string usual =
        merged(kMessages, R"({"max_tokens": 400, "tools": [{"type": "function", "function": {"name": "f"}},
                                                    {"type": "function", "function": {"name": "g"}}]})");
    return post(kChat, merged(usual, changes.dump()),
                "x-request-id: r\r\nx-baleen-seed: 1\r\nx-baleen-created: 1\r\n");
  }
  Json choice(const Json& changes = Json::object()) { return ask(changes).json()["choices"][0]; }
};

TEST_F(Tools, AStreamJoinsToTheWholeAnswer) {
  Json whole = choice();
  EXPECT_EQ(whole["finish_reason"], "tool_calls");
  Json& message = whole["message"];
  EXPECT_EQ(message["content"], nullptr);
  EXPECT_EQ(message["reasoning"], "Hm.");
  EXPECT_EQ(message["reasoning_content"], "Hm.");
  EXPECT_EQ(message["tool_calls"][0]["function"], R"({"name": "f", "arguments": "{\"é\": 1}"})"_j);
  EXPECT_NE(message["tool_calls"][0]["id"], message["tool_calls"][1]["id"]);

  std::string reasoning;
  Json calls;
  for (Json event : ask({{"stream", true}}).events()) {
    Json& delta = event["choices"][0]["delta"];
    reasoning += delta.value("reasoning", "");
    EXPECT_TRUE(delta["content"].is_null() || delta["content"] == "");
    for (Json& call : delta["tool_calls"]) {
      EXPECT_EQ(call["index"], calls.size());
      call.erase("index");
      calls.push_back(call);
    }
  }
  EXPECT_EQ(reasoning, "Hm.");
  EXPECT_EQ(calls, message["tool_calls"]);
}

TEST_F(Tools, AStreamResumesAnywhereWithinACall) {
  const std::vector<Json> all = ask({{"stream", true}}).events();
  for (size_t sent = 1; sent < kTwoCalls.size(); ++sent) {
    say(kTwoCalls.substr(sent));
    const Json resume = {{{"token_ids", ScriptedService::bytes(kTwoCalls.substr(0, sent))}}};
    ASSERT_EQ(ask({{"stream", true}, {"resume", resume}}).events(),
              std::vector(all.begin() + static_cast<ptrdiff_t>(sent), all.end()))
        << sent;
  }
}

TEST_F(Tools, TheChoiceAndTheLengthDecideWhatIsACall) {
  EXPECT_EQ(choice({{"parallel_tool_calls", false}})["message"]["tool_calls"].size(), 1);
  EXPECT_EQ(choice({{"tool_choice", "none"}})["message"]["content"], kTwoCalls.substr(kTwoCalls.find("<｜")));
  Json cut = choice({{"max_tokens", kTwoCalls.find("{}") + 1}});
  EXPECT_EQ(cut["finish_reason"], "length");
  EXPECT_EQ(cut["message"]["tool_calls"].size(), 1);
  EXPECT_EQ(cut["message"]["content"], "<｜tool▁call▁begin｜>g<｜tool▁sep｜>{");
}

TEST_F(Tools, FaultsInTheRequestAreNamed) {
  const auto refused = [&](const char* changes, const char* param, const char* words) {
    return is_error(ask(Json::parse(changes)), 400, param, words);
  };
  EXPECT_TRUE(refused(R"({"tools": [{"function": {"name": "a\"b"}}]})", "tools", "name must be"));
  EXPECT_TRUE(refused(R"({"tools": [{"function": {"name": "a"}}, {"function": {"name": "a"}}]})", "tools",
                      "two tools"));
  EXPECT_TRUE(refused(R"({"tool_choice": {"type": "function", "function": {"name": "h"}}})", "tool_choice",
                      "among the tools"));
  EXPECT_TRUE(refused(R"({"tool_choice": "any"})", "tool_choice", "must be none"));
  EXPECT_TRUE(refused(R"({"tool_choice": "required", "ignore_eos": true})", "tools", "ignore_eos"));
  EXPECT_TRUE(
      refused(R"({"messages": [{"role": "assistant", "tool_calls": [3]}]})", "messages", "needs a function"));
  EXPECT_TRUE(refused(R"({"guided_json": "{"})", "guided_json", "does not hold"));
  EXPECT_TRUE(
      refused(R"({"response_format": {"type": "json_schema", "json_schema": {"schema": {"not": {}}}}})",
              "response_format", "not is not"));
  EXPECT_TRUE(is_error(ask({{"guided_json", {{"const", std::string(300'000, 'a')}}}}), 400, "guided_json",
                       "more than 256"));
  EXPECT_EQ(engine.submitted(), 0);
}

TEST_F(Tools, ATokenOutsideTheGrammarIsAnErrorAndNeverAnAnswer) {
  say("</think>no JSON");
  EXPECT_TRUE(is_error(ask({{"response_format", {{"type", "json_object"}}}}), 500, nullptr,
                       "grammar does not allow"));
}

}  // namespace
}  // namespace baleen
