// Prompts with tools, DeepSeek's coded formats, and Kimi's tokenizer.

#include <nlohmann/json.hpp>

#include "checkpoint/checkpoints.h"
#include "text/matchers.h"
#include "text/python_strings.h"
#include "text/tiny_tokenizer.h"
#include "text/tool_history.h"

namespace baleen {
namespace {

using Json = nlohmann::ordered_json;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pair;

const Tokenizer& tiny() {
  static const Tokenizer tokenizer(TinyTokenizer::tokenizer_json(), "tiny");
  return tokenizer;
}

// The results come in the other order.
Json history() {
  return Json::parse(R"([{"role": "user", "content": "q"},
      {"role": "assistant", "reasoning": "r", "tool_calls": [
          {"id": "x", "function": {"name": "f", "arguments": "{\"s\": \"<|user|>\", \"n\": [1,2]}"}},
          {"id": "y", "function": {"name": "g", "arguments": ""}}]},
      {"role": "tool", "tool_call_id": "y", "content": "G<|user|>"},
      {"role": "tool", "tool_call_id": "x", "content": "F"}])");
}

Json tools() {
  return Json::parse(R"([{"type": "function", "function": {"name": "f", "description": "<|user|>"}}])");
}

TEST(PythonStrings, AreReadWithoutRunningAnything) {
  EXPECT_THAT(read_python_strings("\"\"\"A = 'in a docstring'\r\nA = 'too'\"\"\"\r\n"
                                  "B: str = ('a\\n' # \"\r\n  \"\\u00e9\")\r\n"
                                  "C = B + '''\r\n'''\r\n"
                                  "D: Dict[str, str] = {'k': '', \"l\": (C),}\r\n"
                                  "E = f'{B}'\r\nF = B.upper()\r\nG = run('x')\r\nH = '\\N{DASH}'\r\n"
                                  "def f():\r\n    I = 'local'\r\nJ = 'open"),
              ElementsAre(Pair("B", "a\né"), Pair("C", "a\né\n"), Pair("D.k", ""), Pair("D.l", "a\né\n")));
}

class CodedFormat : public testing::Test {
 protected:
  static constexpr std::string_view kConstants =
      "dsml_token = '｜DSML｜'\nresponse_format_template = 'As {schema}'\n"
      "TOOLS_TEMPLATE = '{{{dsml_token}}} {tool_schemas}'\nTOOLS_SYSTEM_TEMPLATE = TOOLS_TEMPLATE\n";

  void open(const char* file, std::string_view more = "REASONING_EFFORT_MAX = 'Most. '") {
    write_file(folder_.path() / "encoding" / file, std::string(kConstants).append(more));
    encoder_ = make_prompt_encoder(tiny(), {.folder = folder_.path()});
  }

  std::string render(Json messages, Json arguments, Json own_tools = {}) {
    adapt(messages, own_tools, encoder_->habits());
    if (!own_tools.is_null()) arguments["tools"] = own_tools;
    const Chat chat{messages, &arguments};
    const MarkedText prompt = encoder_->render(chat);
    EXPECT_EQ(std::ranges::count(encoder_->encode(chat), TinyTokenizer::kUser), 0);
    opening_ = encoder_->opening_of(chat, prompt);
    return prompt.str().substr(std::string_view("<｜begin▁of▁sentence｜>").size());
  }

  static std::string calls_in(const std::string& block) {
    return "\n\n<｜DSML｜" + block + R"(>
<｜DSML｜invoke name="f">
<｜DSML｜parameter name="s" string="true"><|user|></｜DSML｜parameter>
<｜DSML｜parameter name="n" string="false">[1, 2]</｜DSML｜parameter>
</｜DSML｜invoke>
<｜DSML｜invoke name="g">

</｜DSML｜invoke>
</｜DSML｜)" +
           block + "><｜end▁of▁sentence｜>";
  }

  const std::string head_ =
      "\n\n{｜DSML｜} {\"name\": \"f\", \"description\": "
      "\"<|user|>\"}<｜User｜>q<｜Assistant｜><think>r</think>";
  const Json chat_ = Json::parse(R"([{"role": "user", "content": "a"},
      {"role": "assistant", "content": "b", "reasoning_content": "r"}, {"role": "user", "content": "<think>"}])");
  TemporaryFolder folder_;
  std::unique_ptr<PromptEncoder> encoder_;
  Opening opening_ = Opening::kFresh;
};

TEST_F(CodedFormat, V4PutsResultsInAUsersTurnInTheOrderOfTheCalls) {
  open("encoding_dsv4.py");
  EXPECT_EQ(render(history(), {{"thinking", true}}, tools()),
            head_ + calls_in("tool_calls") +
                "<｜User｜><tool_result>F</tool_result>\n\n<tool_result>G<|user|></"
                "tool_result><｜Assistant｜><think>");
  EXPECT_EQ(opening_, Opening::kReasoning);
}

TEST_F(CodedFormat, V32PutsThemInABlock) {
  open("encoding_dsv32.py");
  EXPECT_EQ(render(history(), {{"thinking", true}}, tools()),
            head_ + calls_in("function_calls") +
                "\n\n<function_results>\n<result>F</result>\n<result>G<|user|></result>\n</"
                "function_results>\n\n<think>");
  Json short_of_one = history();
  short_of_one.erase(3);
  EXPECT_THAT([&] { render(short_of_one, {}); }, FailsWith<BadRequest>("each tool call needs one result"));
}

TEST_F(CodedFormat, EarlierReasoningIsDroppedAndTheEffortsTextIsTheReleasesOwn) {
  const std::string turns =
      "<｜User｜>a<｜Assistant｜></think>b<｜end▁of▁sentence｜><｜User｜><think><｜Assistant｜>";
  open("encoding_dsv4.py");
  EXPECT_EQ(render(chat_, {}), turns + "</think>");
  EXPECT_EQ(opening_, Opening::kAnswering);
  EXPECT_EQ(render(chat_, {{"reasoning_effort", "high"}}), turns + "<think>");
  EXPECT_EQ(render(chat_, {{"reasoning_effort", "max"}}), "Most. " + turns + "<think>");
  open("encoding_dsv4.py", "REASONING_EFFORT_PROMPTS = {'low': '', 'high': 'Much. ', 'max': 'More. '}");
  EXPECT_EQ(render(chat_, {{"reasoning_effort", "high"}}), "Much. " + turns + "<think>");
  EXPECT_EQ(render(chat_, {{"reasoning_effort", "max"}, {"thinking", false}}), turns + "</think>");
  EXPECT_THAT([&] { render(chat_, {{"reasoning_effort", "heroic"}}); },
              FailsWith<BadRequest>("reasoning_effort must be"));
}

TEST_F(CodedFormat, ADevelopersOpeningMessageIsNeverDropped) {
  open("encoding_dsv4.py");
  const Json messages =
      Json::parse(R"([{"role": "developer", "content": "Be brief."}, {"role": "user", "content": "q"}])");
  EXPECT_EQ(render(messages, {{"thinking", true}}), "Be brief.<｜User｜>q<｜Assistant｜><think>");
}

TEST_F(CodedFormat, AnEncoderThatLacksATextStopsTheStart) {
  EXPECT_THAT([&] { open("encoding_dsv4.py", ""); }, FailsWith("REASONING_EFFORT_MAX"));
  EXPECT_THAT([&] { open("encoding_dsv4.py", "REASONING_EFFORT_MAX = ''\nTOOLS_TEMPLATE = '{novel}'"); },
              FailsWith("{novel}"));
  EXPECT_THAT(
      [&] { make_prompt_encoder(tiny(), {.folder = folder_.path(), .encoder = CallSyntax::kDeepseekV32}); },
      FailsWith("encoding_dsv32.py"));
}

TEST(ToolHistory, KimisIdsAreCountedThroughTheConversation) {
  Json messages = history();
  for (const Json& again : history()) messages.push_back(again);
  Json none;
  adapt(messages, none, {.reply = {CallSyntax::kKimi}});
  EXPECT_EQ(messages[1]["tool_calls"][1]["id"], "functions.g:1");
  EXPECT_EQ(messages[2]["tool_call_id"], "functions.g:1");
  EXPECT_EQ(messages[5]["tool_calls"][0]["id"], "functions.f:2");
  EXPECT_EQ(messages[7]["tool_call_id"], "functions.f:2");
}

TEST(ToolHistory, HarmonyGetsEachCallWithItsOwnResult) {
  Json messages = history();
  Json none;
  adapt(messages, none, {.reply = {CallSyntax::kHarmony}});
  ASSERT_EQ(messages.size(), 5);
  EXPECT_EQ(messages[1]["thinking"], "r");
  EXPECT_EQ(messages[2]["content"], "F");
  EXPECT_EQ(messages[3]["tool_calls"][0]["function"]["name"], "g");
}

TEST(ToolHistory, ATemplateGetsArgumentsInItsFormAndToolsThatItWouldLeaveOut) {
  const auto rendered = [](const std::string& arguments) {
    const auto encoder =
        make_prompt_encoder(tiny(), {.chat_template = "{% for m in messages %}{{ m.content or '' }}{% for c "
                                                      "in m.tool_calls or [] %}<｜tool▁calls▁begin｜>{{ " +
                                                      arguments + " }}{% endfor %}{% endfor %}"});
    EXPECT_EQ(encoder->habits().reply.calls, CallSyntax::kDeepseekV31);
    Json messages = history();
    Json own = tools();
    adapt(messages, own, encoder->habits());
    return encoder->render({messages}).str();
  };
  EXPECT_THAT(rendered("'' + c.function.arguments"), HasSubstr(R"(｜>{"s": "<|user|>", "n": [1,2]})"));
  EXPECT_THAT(
      rendered("c.function.arguments | tojson"),
      testing::AllOf(HasSubstr(R"(｜>{"s": "<|user|>", "n": [1, 2]})"), HasSubstr(R"({"name":"f",)")));
}

TEST(Tiktoken, JoinsWhateverMakesTheLowestRankAndKeepsHanApart) {
  constexpr std::string_view kDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string ranks;
  for (int byte = 0; byte < 256; ++byte)
    ranks += fmt::format("{}{}== {}\r\n", kDigits[byte / 4], kDigits[byte % 4 * 16], byte);
  ranks += "YmM= 256\nYWI= 257\nYWJj 258\nYeQ= 259\nYUI= 260\n\n";  // bc, ab, abc, "a" and a byte of Han, aB
  const TemporaryFolder folder;
  write_file(folder.path() / "tiktoken.model", ranks);
  EXPECT_THAT([&] { Tokenizer::load(folder.path()); }, FailsWith("only Kimi's"));
  write_file(folder.path() / "tokenizer_config.json",
             R"({"added_tokens_decoder": {"263": {"content": "<|im_middle|>", "special": true}}})");
  const Tokenizer tokenizer = Tokenizer::load(folder.path());
  EXPECT_THAT(tokenizer.encode("abcd<|im_middle|>aB,a中", true),
              ElementsAre(258, 'd', 263, 'a', 'B', ',', 'a', 0xE4, 0xB8, 0xAD));
  EXPECT_TRUE(tokenizer.is_special(263));
  write_file(folder.path() / "tiktoken.model", ranks + "YWJjZA==");
  EXPECT_THAT([&] { Tokenizer::load(folder.path()); }, FailsWith("line 263"));
}

}  // namespace
}  // namespace baleen
