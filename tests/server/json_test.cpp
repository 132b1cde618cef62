#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <nlohmann/json.hpp>
#include <random>

#include "core/error.h"
#include "server/body.h"
#include "server/json_writer.h"
#include "server/log.h"
#include "server/request_limits.h"
#include "text/utf8.h"

namespace baleen {
namespace {

std::string why_refused(std::string_view text) {
  try {
    const Body body(text);
  } catch (const BadRequest& error) {
    return error.what();
  }
  return "";
}

std::string nested(size_t depth) {
  return "{\"a\":" + std::string(depth - 1, '[') + std::string(depth - 1, ']') + "}";
}

std::string with_keys(size_t count) {
  std::string text = "{\"0\":0";
  for (size_t i = 1; i < count; ++i) text += fmt::format(",\"{}\":0", i);
  return text + "}";
}

TEST(JsonWriter, PlacesCommasAtEveryLevel) {
  JsonWriter out;
  out.begin_object().field("a", 1).key("b").begin_array().begin_object().end_object().value(nullptr);
  out.value(std::vector<TokenId>{1, 2}).end_array().field("c", true).field("d", std::optional<int>());
  EXPECT_EQ(out.field("e", 2.0).end_object().take(),
            R"({"a":1,"b":[{},null,[1,2]],"c":true,"d":null,"e":2.0})");
}

TEST(JsonWriter, AnyBytesGiveValidJson) {
  std::mt19937 random(1);
  for (int round = 0; round < 2000; ++round) {
    std::string bytes(random() % 12, ' ');
    for (char& byte : bytes) byte = static_cast<char>(random());
    ASSERT_EQ(nlohmann::json::parse(JsonWriter().value(bytes).take()), repair_utf8(bytes));
  }
}

TEST(JsonWriter, EscapesEverythingThatClientsSplitLinesAt) {
  EXPECT_EQ(JsonWriter().value("\r\n\x1c\u0085\u2028\u2029é").take(),
            R"("\u000d\n\u001c\u0085\u2028\u2029é")");
}

TEST(JsonWriter, FloatsComeBackWithTheSameBits) {
  std::mt19937 random(2);
  for (int round = 0; round < 5000; ++round) {
    const float value = round == 0 ? -0.0F : std::bit_cast<float>(static_cast<uint32_t>(random()));
    const auto read = nlohmann::json::parse(JsonWriter().value(value).take());
    if (std::isfinite(value)) {
      ASSERT_EQ(std::bit_cast<uint64_t>(read.get<double>()), std::bit_cast<uint64_t>(double{value}));
    } else {
      ASSERT_TRUE(read.is_null());
    }
  }
}

TEST(Body, KeepsKeyOrderAndTheLaterOfTwoValues) {
  const Body body(R"({"z": 1, "a": {"y": [true, null, 1.5], "b": "s"}, "z": 2})");
  EXPECT_EQ(body.root().json()->dump(), R"({"z":2,"a":{"y":[true,null,1.5],"b":"s"}})");
}

TEST(Body, HoldsEachLimitExactly) {
  EXPECT_EQ(why_refused(nested(kMaxJsonDepth)), "");
  EXPECT_EQ(why_refused(nested(kMaxJsonDepth + 1)), "the body is nested more than 64 deep");
  EXPECT_EQ(why_refused(with_keys(kMaxJsonKeys)), "");
  EXPECT_EQ(why_refused(with_keys(kMaxJsonKeys + 1)), "an object in the body has more than 4096 keys");

  std::string values = "{\"a\":[0";
  for (size_t count = 3; count < kMaxJsonValues; ++count) values += ",0";
  EXPECT_EQ(why_refused(values + "]}"), "");
  EXPECT_EQ(why_refused(values + ",0]}"), "the body holds more than 4194304 values");
}

TEST(Body, SaysWhereItIsMalformedWithoutQuotingIt) {
  EXPECT_EQ(why_refused(R"({"prompt": "secret)"),
            "the body is not valid JSON at byte 19: invalid string: missing closing quote");
  EXPECT_EQ(why_refused(R"({"a": 1e999})"), "the body is not valid JSON at byte 11: number overflow");
  EXPECT_EQ(why_refused("[]"), "the body must be a JSON object, not an array");
  EXPECT_NE(why_refused(std::string_view("{}\0x", 4)), "");
}

TEST(Field, IntegersKeepEveryDigit) {
  const Body body(R"({"big": 18446744073709551614, "minus": -2, "whole": 3.0, "lossy": 1e17})");
  EXPECT_EQ(body.root()["big"].bits(), UINT64_MAX - 1);
  EXPECT_EQ(body.root()["minus"].bits(), UINT64_MAX - 1);
  EXPECT_EQ(body.root()["whole"].integer(), 3);
  EXPECT_THROW(body.root()["big"].wide_integer(), BadRequest);
  EXPECT_THROW(body.root()["lossy"].wide_integer(), BadRequest);
}

TEST(Log, WritesOneLineAnEntryFromItsLevelUp) {
  std::vector<std::string> lines;
  {
    const Log log(
        {.level = parse_log_level("WARNING"), .sink = [&](auto line) { lines.emplace_back(line); }});
    log.info("unseen");
    const LogField fields[] = {{"plain", "/a"}, {"odd", "x=\"1\"\n"}, {"count", int64_t{2}}, {"ms", 0.5}};
    log.write(LogLevel::kError, "two\nlines", fields);
  }
  ASSERT_EQ(lines.size(), 1U);
  EXPECT_EQ(lines[0].substr(lines[0].find("Z ") + 2),
            R"(error   two lines plain=/a odd="x=\"1\"\n" count=2 ms=0.5)");
  EXPECT_THROW(parse_log_level("loud"), Error);
}

}  // namespace
}  // namespace baleen
