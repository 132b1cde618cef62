// Whatever a grammar allows, the parser reads as what was asked for.

#include "grammar/grammar.h"

#include <random>

#include "grammar/schema.h"
#include "grammar/shape.h"
#include "grammar/voyage.h"
#include "text/matchers.h"
#include "text/tiny_tokenizer.h"

namespace baleen {
namespace {

using enum CallSyntax;
using Json = nlohmann::ordered_json;

constexpr int kVocabulary = 300;

class Guided : public testing::Test {
 protected:
  static std::string schema(const std::string& text) {
    return enforceable_schema(Json::parse(text), "p").dump();
  }

  Grammar compile(const Shape& shape) { return grammars_.compile(structural_tag(shape, rules_), "p"); }

  bool allows(const Grammar& grammar, std::string_view text) const {
    Guide guide(grammar);
    return std::ranges::all_of(tokenizer_.encode(text, false),
                               [&](TokenId token) {
                                 return (guide.mask()[token / 32] >> token % 32 & 1) != 0 &&
                                        guide.advance(token);
                               }) &&
           guide.advance(TinyTokenizer::kEos);
  }

  // After `start`, each token is any that the mask allows.
  ParsedReply wander(const Grammar& grammar, std::string text) {
    Guide guide(grammar);
    for (const TokenId token : tokenizer_.encode(text, false))
      require(guide.advance(token), "cannot begin with {}", text);
    for (;;) {
      const std::vector<uint32_t> mask = guide.mask();
      auto token = static_cast<TokenId>(random_() % kVocabulary);
      while ((mask[token / 32] >> token % 32 & 1) == 0) token = static_cast<TokenId>(random_() % kVocabulary);
      if (token == TinyTokenizer::kEos) break;
      require(guide.advance(token) && tokenizer_.has_text(token) && !tokenizer_.is_special(token), "token {}",
              token);
      text += tokenizer_.bytes(token);
    }
    ReplyParser parser(rules_);
    parser.push(text);
    parser.finish(true);
    return parser.reply();
  }

  const Tokenizer tokenizer_{TinyTokenizer::tokenizer_json(), "tiny"};
  Grammars grammars_{tokenizer_, kVocabulary, {TinyTokenizer::kEos}, {}};
  const std::string voyage_ = schema(test::kVoyageSchema);
  ReplyRules rules_;
  std::mt19937 random_{3};
};

TEST_F(Guided, ContentFitsItsSchemaAfterAnyReasoning) {
  for (const auto& [rules, start] :
       {std::pair<ReplyRules, std::string>{{{kNone, true}, Opening::kReasoning}, "{ 1</think>"},
        {{{kNone, true}}, "<think>{ 1</think>"},
        {{{kHarmony, true}}, "<|channel|>analysis<|message|>{ 1<|end|>"}}) {
    rules_ = rules;
    const Grammar grammar = compile({voyage_});
    EXPECT_FALSE(allows(grammar, start));
    for (int i = 0; i < 70; ++i) {
      const ParsedReply reply = wander(grammar, start);
      ASSERT_EQ(reply.reasoning, "{ 1");
      ASSERT_TRUE(test::is_voyage(reply.content)) << reply.content;
    }
  }
}

TEST_F(Guided, RequiredCallsFitTheirParametersInEverySyntax) {
  for (const CallSyntax syntax : {kDeepseekV3, kDeepseekV31, kDeepseekV32, kDeepseekV4, kKimi, kHarmony}) {
    rules_ = {{syntax, true}, syntax == kHarmony ? Opening::kFresh : Opening::kAnswering, true};
    const Grammar grammar = compile(
        {.functions = {{"sail", voyage_}, {"rest", schema(R"({"properties": {}})")}}, .must_call = true});
    for (int i = 0; i < 40; ++i) {
      const ParsedReply reply = wander(grammar, syntax == kHarmony ? "<|channel|>c" : "");
      ASSERT_EQ(trimmed(reply.content), "") << static_cast<int>(syntax);
      ASSERT_FALSE(reply.calls.empty());
      for (const ToolCall& call : reply.calls) {
        ASSERT_TRUE(call.name == "sail" ? test::is_voyage(call.arguments)
                                        : Json::parse(call.arguments).empty())
            << static_cast<int>(syntax) << call.arguments;
      }
    }
  }
}

TEST_F(Guided, AStrictToolLeavesTheModelFreeNotToCallIt) {
  rules_ = {{kDeepseekV31}, Opening::kFresh, true};
  const Grammar grammar = compile({.functions = {{"f", schema(R"({"required": ["a"]})")}}});
  const auto calling = [](const std::string& call) {
    return "So.<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>" + call +
           "<｜tool▁call▁end｜><｜tool▁calls▁end｜>";
  };
  EXPECT_TRUE(allows(grammar, "Mere text."));
  EXPECT_TRUE(allows(grammar, calling(R"(f<｜tool▁sep｜>{"a": [1]})")));
  EXPECT_FALSE(allows(grammar, calling("f<｜tool▁sep｜>{}")));
  EXPECT_FALSE(allows(grammar, calling(R"(g<｜tool▁sep｜>{"a": 1})")));
}

TEST_F(Guided, WhatASchemaLeavesOpenStaysOpen) {
  EXPECT_TRUE(allows(compile({schema(R"({"type": "object"})")}), R"({"a": {"b": [1, "c"]}})"));
  EXPECT_TRUE(allows(compile({schema(R"({"type": "array"})")}), "[1, null]"));
  const Grammar bounded = compile({schema(R"({"type": "string", "maxLength": 10000, "x-note": 1})")});
  EXPECT_TRUE(allows(bounded, "\"é a\""));
  EXPECT_TRUE(allows(compile({schema(R"({"type": "string", "maxLength": 500})")}), "\"a\""));
  EXPECT_FALSE(allows(bounded, "\"a\tb\""));
}

TEST_F(Guided, WhatWouldNotBeEnforcedIsRefusedEveryTime) {
  std::string deep = "{}";
  for (int i = 0; i <= kMaxSchemaDepth; ++i) deep = fmt::format(R"({{"items": {}}})", deep);
  for (const auto& [text, words] : std::initializer_list<std::pair<std::string, const char*>>{
           {R"({"properties": {"a": {"not": {}}}})", "not is not supported, at #/properties/a"},
           {R"({"type": "array", "uniqueItems": true})", "uniqueItems"},
           {R"({"anyOf": [{}], "required": ["a"]})", "required beside anyOf"},
           {R"({"allOf": [{}, {}]})", "allOf"},
           {R"({"oneOf": [{"type": "number"}, {"type": "integer"}]})", "oneOf"},
           {R"({"type": "number", "multipleOf": 0.3})", "multipleOf"},
           {R"({"minimum": 3})", "needs a type"},
           {R"({"$ref": "other.json"})", "$ref must"},
           {R"({"$ref": "#/$defs/none"})", "none"},
           {R"({"type": "whale"})", "whale"},
           {R"({"$ref": "#"})", "no token"},
           {R"({"$ref": "#/$defs/a/default", "$defs": {"a/default": {}, "a": {"default": {"not": {}}}}})",
            "$ref must"},
           {Json({{"type", "string"}, {"pattern", std::string(50'000, '(')}}).dump(), "1024 bytes"},
           {R"({"type": "string", "pattern": "("})", "cannot be enforced"},
           {R"({"type": "array", "maxItems": 10001})", "from 0 to 10000"},
           {Json({{"enum", std::vector(kMaxSchemaParts, 1)}}).dump(), "5000 subschemas"},
           {deep, "nested 32 deep"}}) {
    for (int again = 0; again < 2; ++again)
      EXPECT_THAT([&] { compile({schema(text)}); }, FailsWith<BadRequest>(words)) << text.substr(0, 80);
  }
}

}  // namespace
}  // namespace baleen
