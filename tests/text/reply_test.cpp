#include <gmock/gmock.h>

#include <nlohmann/json.hpp>
#include <random>

#include "text/reply/parser.h"

namespace baleen {
namespace {

using enum CallSyntax;

ParsedReply parse(const ReplyRules& rules, std::string_view text, size_t first, size_t others,
                  bool by_model = true) {
  ReplyParser parser(rules);
  for (size_t size = first; !text.empty(); size = others) {
    parser.push(text.substr(0, size));
    text.remove_prefix(std::min(size, text.size()));
  }
  parser.finish(by_model);
  return parser.reply();
}

ParsedReply parse(const ReplyRules& rules, std::string_view text, bool by_model = true) {
  return parse(rules, text, text.size(), 1, by_model);
}

ReplyRules rules_of(CallSyntax syntax) {
  return {{syntax, true}, syntax == kHarmony ? Opening::kFresh : Opening::kReasoning, true};
}

// The first call's string ends like a marker, and the second's holds its call's end.
std::string sample_of(CallSyntax syntax) {
  const std::string first = R"({"line": "ls \"a\" \\ 2>&1 <"})";
  const std::string second =
      R"({"n": [1], "end": ")" + std::string(syntax == kHarmony ? "<|end|>" : markers_of(syntax).end) + "\"}";
  const auto dsml = [](const std::string& block) {
    return "Hm.</think>On it.\n\n<｜DSML｜" + block + R"(>
<｜DSML｜invoke name="run">
<｜DSML｜parameter name="line" string="true">ls "a" \ 2>&1 <</｜DSML｜parameter>
</｜DSML｜invoke>
<｜DSML｜invoke name="a.b">
<｜DSML｜parameter name="n" string="false">[1]</｜DSML｜parameter>
<｜DSML｜parameter name="end" string="true"></｜DSML｜invoke></｜DSML｜parameter>
</｜DSML｜invoke>
</｜DSML｜)" +
           block + ">";
  };
  switch (syntax) {
    case kDeepseekV3:
      return "Hm.</think>On "
             "it.<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>run\n```json\n" +
             first + "\n```<｜tool▁call▁end｜>\n<｜tool▁call▁begin｜>function<｜tool▁sep｜>a.b\n```json\n" +
             second + "\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>";
    case kDeepseekV31:
      return "Hm.</think>On it.<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>run<｜tool▁sep｜>" + first +
             "<｜tool▁call▁end｜><｜tool▁call▁begin｜>a.b<｜tool▁sep｜>" + second +
             "<｜tool▁call▁end｜><｜tool▁calls▁end｜>";
    case kDeepseekV32:
      return dsml("function_calls");
    case kDeepseekV4:
      return dsml("tool_calls");
    case kKimi:
      return "<think>Hm.</think>On "
             "it.<|tool_calls_section_begin|><|tool_call_begin|>functions.run:0<|tool_call_argument_begin|>" +
             first + "<|tool_call_end|><|tool_call_begin|> functions.a.b:1 <|tool_call_argument_begin|>" +
             second + "<|tool_call_end|><|tool_calls_section_end|>";
    default:
      return "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>commentary<|message|>On "
             "it.<|end|>"
             "<|start|>assistant<|channel|>commentary to=functions.run <|constrain|>json<|message|>" +
             first + "<|call|><|start|>assistant to=functions.a.b<|channel|>commentary json<|message|>" +
             second;
  }
}

class EachSyntax : public testing::TestWithParam<CallSyntax> {
 protected:
  const ReplyRules rules_ = rules_of(GetParam());
  const std::string text_ = sample_of(GetParam());
  const ParsedReply whole_ = parse(rules_, text_);
};

TEST_P(EachSyntax, GivesTheSamePartsHoweverItIsSplit) {
  EXPECT_EQ(whole_.reasoning, "Hm.");
  EXPECT_EQ(whole_.content, "On it.");
  ASSERT_EQ(whole_.calls.size(), 2);
  EXPECT_EQ(whole_.calls[0], (ToolCall{GetParam() == kKimi ? "functions.run:0" : "", "run",
                                       R"({"line": "ls \"a\" \\ 2>&1 <"})"}));
  EXPECT_EQ(whole_.calls[1].name, "a.b");
  EXPECT_THAT(whole_.calls[1].arguments, testing::StartsWith(R"({"n": [1], "end": "<)"));
  for (size_t cut = 0; cut < text_.size(); ++cut) {
    ASSERT_TRUE(parse(rules_, text_, cut, text_.size()) == whole_) << cut;
    ASSERT_TRUE(parse(rules_, text_, cut, 1) == whole_) << cut;
  }
}

TEST_P(EachSyntax, ACallThatIsCutOffIsTextAndNeverArguments) {
  for (size_t size = 0; size < text_.size(); ++size) {
    const std::string text = text_.substr(0, size);
    const ParsedReply cut = parse(rules_, text, false);
    ASSERT_TRUE(std::equal(cut.calls.begin(), cut.calls.end(), whole_.calls.begin())) << size;
    std::string all = cut.reasoning + cut.content;
    for (const ToolCall& call : cut.calls) all += call.name + call.arguments;
    for (const char* word : {"Hm.", "On it.", "run", "2>&1", "a.b", "[1]"})
      ASSERT_EQ(all.find(word) != std::string::npos, text.find(word) != std::string::npos)
          << word << " in " << text;
  }
}

TEST_P(EachSyntax, DamageNeverBreaksArgumentsOrDependsOnTheSplit) {
  std::mt19937 random(5);
  for (int trial = 0; trial < 300; ++trial) {
    std::string text = text_;
    text.insert(random() % text.size(), text_.substr(random() % text_.size(), random() % 40));
    text.erase(random() % text.size(), random() % 6);
    const ParsedReply whole = parse(rules_, text);
    ASSERT_TRUE(parse(rules_, text, 1 + random() % 9, 1 + random() % 5) == whole) << text;
    for (const ToolCall& call : whole.calls)
      ASSERT_TRUE(nlohmann::json::parse(call.arguments).is_object()) << text;
  }
}

TEST_P(EachSyntax, WithoutToolsCallsStayText) {
  const ParsedReply reply = parse({rules_.syntax, rules_.opening}, text_);
  EXPECT_TRUE(reply.calls.empty());
  EXPECT_THAT(reply.content, testing::HasSubstr("2>&1"));
}

INSTANTIATE_TEST_SUITE_P(, EachSyntax,
                         testing::Values(kDeepseekV3, kDeepseekV31, kDeepseekV32, kDeepseekV4, kKimi,
                                         kHarmony));

TEST(Reasoning, BeginsWhereThePromptOrTheModelSays) {
  const auto parts = [](Opening opening, std::string_view text, bool by_model = true) {
    const ParsedReply reply = parse({{kNone, true}, opening}, text, by_model);
    return reply.reasoning + "|" + reply.content;
  };
  EXPECT_EQ(parts(Opening::kReasoning, "a</think>b</think>"), "a|b</think>");
  EXPECT_EQ(parts(Opening::kFresh, "\n<think>a</think>b"), "a|b");
  EXPECT_EQ(parts(Opening::kFresh, "b <think>"), "|b <think>");
  EXPECT_EQ(parts(Opening::kAnswering, "<think>b"), "|<think>b");
  EXPECT_EQ(parts(Opening::kReasoning, "Hello!"), "Hello!|Hello!");
  EXPECT_EQ(parts(Opening::kReasoning, "Hello</th", false), "Hello</th|");
}

TEST(Reasoning, ComesOutAsSoonAsItCannotBeAMarker) {
  ReplyParser parser(rules_of(kDeepseekV4));
  parser.push("a <");
  EXPECT_EQ(parser.reply().reasoning, "a ");
  parser.push("b");
  EXPECT_EQ(parser.reply().reasoning, "a <b");
}

}  // namespace
}  // namespace baleen
