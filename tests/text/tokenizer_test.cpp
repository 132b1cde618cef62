#include "text/tokenizer.h"

#include <random>
#include <thread>

#include "checkpoint/checkpoints.h"
#include "text/detokenizer.h"
#include "text/matchers.h"
#include "text/stop_matcher.h"
#include "text/tiny_tokenizer.h"
#include "text/utf8.h"

namespace baleen {
namespace {

using Tiny = TinyTokenizer;
using Strings = std::vector<std::string>;
using testing::ElementsAre;

// The tiny tokenizer's file with the first occurrence of each text replaced.
Tokenizer edited(std::initializer_list<std::pair<std::string_view, std::string_view>> edits = {}) {
  std::string json = Tiny::tokenizer_json();
  for (const auto& [from, to] : edits) json.replace(json.find(from), from.size(), to);
  return {json, "tiny.json", parse_tokenizer_config(Tiny::config_json(), "config")};
}

Strings pieces(const Tokenizer& tokenizer, const MarkedText& text) {
  Strings all;
  for (const TokenId token : tokenizer.encode(text)) all.emplace_back(tokenizer.bytes(token));
  return all;
}
Strings pieces(const Tokenizer& tokenizer, const char* text) { return pieces(tokenizer, MarkedText(text)); }

// Adds stages before ByteLevel, whose own split is turned off.
Tokenizer split_by(const std::string& stages) {
  return edited({{R"("use_regex": true})", R"("use_regex": false}]})"},
                 {R"("pre_tokenizer": )",
                  R"("pre_tokenizer": {"type": "Sequence", "pretokenizers": [)" + stages + ","}});
}
std::string split_stage(std::string_view pattern, std::string_view behavior = "Isolated") {
  return fmt::format(R"({{"type": "Split", "pattern": {{"Regex": "{}"}}, "behavior": "{}"}})", pattern,
                     behavior);
}

TEST(Tokenizer, MergesByRankAndThenFromTheLeft) {
  EXPECT_THAT(pieces(edited(), "Hello the"), ElementsAre("Hello", " the"));
  EXPECT_THAT(pieces(edited(), "aaa"), ElementsAre("aa", "a"));
  // The pair further right was learnt first.
  EXPECT_THAT(pieces(edited({{R"(["a", "a"])", R"("a l")"}, {R"("aa")", R"("al")"}}), "all al"),
              ElementsAre("a", "ll", " ", "al"));
}

TEST(Tokenizer, APairThatHasChangedWaitsForItsNewRank) {
  const Tokenizer tokenizer =
      edited({{R"(["a", "a"])", R"("a l", "ll y", "a ll")"}, {R"("aa")", R"("al": 272, "lly": 273, "all")"}});
  EXPECT_THAT(pieces(tokenizer, "ally"), ElementsAre("a", "lly"));
}

TEST(Tokenizer, MergesOnlyWithinPieces) {
  EXPECT_THAT(pieces(edited(), "   x"), ElementsAre("  ", " ", "x"));
  EXPECT_THAT(pieces(edited(), "  t"), ElementsAre(" ", " t"));
  EXPECT_THAT(pieces(split_by(split_stage("a{1,3}") + "," + split_stage("e")), "aaaahe"),
              ElementsAre("aa", "a", "a", "h", "e"));
  EXPECT_THAT(pieces(split_by(split_stage("x", "Removed")), "axa"), ElementsAre("a", "a"));
}

TEST(Tokenizer, PatternsMeanWhatTheyMeanToOniguruma) {
  EXPECT_THAT(pieces(split_by(split_stage("a$")), "aa\naax"), ElementsAre("a", "a", "\n", "aa", "x"));
  const Tokenizer drops_space = split_by(split_stage(R"(\\s)", "Removed"));
  EXPECT_EQ(drops_space.decode(drops_space.encode("\u3000\u180E\u0085", false), false), "\u180E");
  EXPECT_THAT([] { split_by(split_stage(R"([\\p{L}&&[^a]])")); }, FailsWith("intersected"));
}

TEST(Tokenizer, IgnoreMergesTakesAWholePiece) {
  constexpr std::pair kNoMerge{R"(["Hell", "o"],)", ""};
  EXPECT_THAT(pieces(edited({kNoMerge}), "Hello"), ElementsAre("Hell", "o"));
  EXPECT_THAT(pieces(edited({kNoMerge, {R"("vocab")", R"("ignore_merges": true, "vocab")"}}), "Hello"),
              ElementsAre("Hello"));
}

TEST(Tokenizer, AddsBosOnlyWhenAsked) {
  EXPECT_THAT(edited().encode("a<|eos|>", true), ElementsAre(Tiny::kBos, 'a', Tiny::kEos));
  EXPECT_THAT(edited().encode("a", false), ElementsAre('a'));
  EXPECT_THAT(Tokenizer(Tiny::tokenizer_json(), "").encode("a", true), ElementsAre('a'));
}

TEST(Tokenizer, ThePostProcessorAndTheConfigDoNotBothAddBos) {
  const Tokenizer tokenizer =
      edited({{R"("post_processor": null)", R"("post_processor": {"type": "TemplateProcessing",
      "single": [{"SpecialToken": {"id": "b"}}, {"Sequence": {"id": "A"}}, {"SpecialToken": {"id": "e"}}],
      "special_tokens": {"b": {"ids": [256]}, "e": {"ids": [257]}}})"}});
  EXPECT_THAT(tokenizer.encode("a", true), ElementsAre(Tiny::kBos, 'a', Tiny::kEos));
}

TEST(Tokenizer, HonoursAddedTokensFlags) {
  const auto with = [](const std::string& flag) { return edited({{flag + "\": false", flag + "\": true"}}); };
  EXPECT_THAT(pieces(with("lstrip"), "a \n<|bos|> "), ElementsAre("a", "<|bos|>", " "));
  EXPECT_THAT(pieces(with("rstrip"), " <|bos|>\n a"), ElementsAre(" ", "<|bos|>", "a"));
  EXPECT_THAT(pieces(with("single_word"), ".<|bos|>"), ElementsAre(".", "<|bos|>"));
  EXPECT_EQ(pieces(with("single_word"), "é<|bos|>").size(), 8);
}

TEST(Tokenizer, AMarkerThatIsPartlyQuotedIsSpeltOut) {
  // Here the marker is also a whole piece and in the vocabulary.
  const Tokenizer tokenizer = edited({{R"("use_regex": true)", R"("use_regex": false)"},
                                      {R"("vocab")", R"("ignore_merges": true, "vocab")"}});
  for (const std::string_view marker : {"<|eos|>", "<|user|>"}) {
    for (size_t at = 0; at < marker.size(); ++at) {
      MarkedText text("<|bos|>");
      text.append(marker.substr(0, at));
      text.append(marker.substr(at, 1), true);
      text.append(marker.substr(at + 1));
      EXPECT_EQ(tokenizer.encode(text).size(), 1 + marker.size());
    }
  }
}

TEST(Tokenizer, AnAddedTokenThatOnlyExtendsTheVocabularyMatchesQuotedText) {
  const Tokenizer tokenizer =
      edited({{R"("added_tokens": [)", R"("added_tokens": [{"id": 272, "content": "\t\t"},)"}});
  EXPECT_THAT(tokenizer.encode(MarkedText::quoted("\t\t")), ElementsAre(272));
}

TEST(Tokenizer, NormalizingKeepsTheMarks) {
  const Tokenizer tokenizer = edited({{R"("normalizer": null)", R"("normalizer": {"type": "NFC"})"}});
  MarkedText text("<|user|>");
  text.append("e\u0301<|user|>", true);
  const auto tokens = tokenizer.encode(text);
  EXPECT_EQ(tokenizer.decode(tokens, false), "<|user|>é<|user|>");
  EXPECT_EQ(std::ranges::count(tokens, Tiny::kUser), 1);
}

// Anything quadratic would take hours.
TEST(Tokenizer, TakesLongRuns) {
  constexpr size_t kLength = 1 << 20;
  const Tokenizer plain = edited();
  const Tokenizer v2 = split_by(split_stage(R"(\\s+$)"));
  EXPECT_EQ(plain.encode(std::string(kLength, 'a'), false).size(), kLength / 2);
  EXPECT_EQ(v2.encode(std::string(kLength, ' ') + "x", false).size(), kLength / 2 + 1);
}

TEST(Tokenizer, APatternThatExplodesFailsOnlyThatText) {
  const Tokenizer tokenizer = split_by(split_stage("(a|aa)+$"));
  EXPECT_THAT([&] { tokenizer.encode(std::string(60, 'a') + "b", false); },
              FailsWith<BadRequest>("cannot split"));
  EXPECT_THAT([&] { tokenizer.encode("\xFF", false); }, FailsWith<BadRequest>("UTF-8"));
}

TEST(Tokenizer, RefusesByNameWhatItCannotRead) {
  for (const auto& [from, to, message] : std::initializer_list<std::array<const char*, 3>>{
           {"BPE", "Unigram", "tiny.json: model: Unigram is not supported"},
           {"ByteLevel", "Metaspace", "pre_tokenizer: Metaspace"},
           {R"("normalizer": null)", R"("normalizer": {"type": "Lowercase"})", "normalizer: Lowercase"},
           {R"("post_processor": null)", R"("post_processor": {"type": "BertProcessing"})", "BertProcessing"},
           {R"("decoder": {"type": "ByteLevel")", R"("decoder": {"type": "Fuse")", "decoder: Fuse"},
           {R"("vocab")", R"("dropout": 0.1, "vocab")", "dropout"},
           {R"("vocab")", R"("end_of_word_suffix": "</w>", "vocab")", "end_of_word_suffix"},
           {R"(["h", "e"])", R"(["h", "q"])", "\"hq\", which is not in the vocabulary"},
           {R"("he": 261)", R"("he": 3)", "id 3 belongs to two tokens"},
           {R"("he": 261)", R"("he": 2000000000)", "far past"},
           {R"("he": 261)", R"("he": -1)", "token id"},
           {R"("merges")", "", "not JSON"},
       }) {
    EXPECT_THAT(([&] { edited({{from, to}}); }), FailsWith(message));
  }
  EXPECT_THAT([] { split_by(split_stage("a", "Contiguous")); }, FailsWith("Contiguous"));
  EXPECT_THAT([] { split_by(split_stage("(")); }, FailsWith("cannot compile"));
}

TEST(Tokenizer, LoadsAFolderAsEditorsSaveIt) {
  const TemporaryFolder folder;
  EXPECT_THAT([&] { Tokenizer::load(folder.path()); }, FailsWith("--skip-tokenizer-init"));
  write_file(folder.path() / "tokenizer.json", "\uFEFF" + Tiny::tokenizer_json());
  write_file(folder.path() / "special_tokens_map.json",
             R"({"bos_token": "old", "eos_token": {"content": "<|eos|>"}})");
  write_file(folder.path() / "tokenizer_config.json",
             "\uFEFF{\r\n"
             R"("bos_token": "<|bos|>", "pad_token": null,
      "chat_template": [{"name": "tool_use", "template": "a"}, {"name": "default", "template": "b"}]})");
  const TokenizerConfig config = Tokenizer::load(folder.path()).config();
  EXPECT_THAT((Strings{config.bos_token, config.eos_token, config.pad_token, config.chat_template}),
              ElementsAre("<|bos|>", "<|eos|>", "", "b"));

  write_file(folder.path() / "chat_template.jinja", "\uFEFFc");
  EXPECT_EQ(Tokenizer::load(folder.path()).config().chat_template, "c");
  write_file(folder.path() / "tokenizer_config.json", R"({"add_bos_token": "yes"})");
  EXPECT_THAT([&] { Tokenizer::load(folder.path()); }, FailsWith("tokenizer_config.json: add_bos_token"));
  write_file(folder.path() / "tokenizer_config.json", "\xFF\xFE{");
  EXPECT_THAT([&] { Tokenizer::load(folder.path()); }, FailsWith("save it as UTF-8"));
}

TEST(Tokenizer, ThreadsShareOne) {
  const Tokenizer tokenizer = edited();
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < 4; ++thread) {
    threads.emplace_back([&tokenizer, text = fmt::format("{:a>{}} Hello the é", "", 50 * thread)] {
      for (int turn = 0; turn < 300; ++turn)
        ASSERT_EQ(tokenizer.decode(tokenizer.encode(text, true), true), text);
    });
  }
}

TEST(Decoding, SkipsSpecialTokensAndIdsWithoutText) {
  const std::vector<TokenId> tokens{Tiny::kBos, Tiny::kUser, -1, 'a', Tiny::kSize};
  EXPECT_EQ(edited().decode(tokens, true), "<|user|>a");
  EXPECT_EQ(edited().decode(tokens, false), "<|bos|><|user|>a");
  EXPECT_FALSE(edited().has_text(Tiny::kSize));
  EXPECT_EQ(edited().find("<|user|>"), Tiny::kUser);
}

TEST(Decoding, ReplacesEachMaximalSubpart) {
  EXPECT_EQ(repair_utf8("a\xF1\x80\x80\xE1\x80\xC2z\x80"), "a\uFFFD\uFFFD\uFFFDz\uFFFD");
  // Overlong, a surrogate, and past the last character.
  for (const char* bytes : {"\xE0\x80\x80", "\xED\xA0\x80", "\xF4\x90\x80"})
    EXPECT_EQ(repair_utf8(bytes), "\uFFFD\uFFFD\uFFFD");
}

TEST(Detokenizer, ReleasesACharacterWithItsLastByte) {
  Detokenizer detokenizer(edited(), true);
  Strings released;
  for (const TokenId token : {0xF0, 0x9F, Tiny::kEos, 0x90, 0x8B, 0xFF, 0xC3})
    released.push_back(detokenizer.push(token));
  EXPECT_THAT(released, ElementsAre("", "", "", "", "🐋", "\uFFFD", ""));
  EXPECT_EQ(detokenizer.finish(), "\uFFFD");
}

TEST(Detokenizer, PiecesJoinToTheWhole) {
  const Tokenizer tokenizer = edited();
  std::mt19937 random(1);
  for (int turn = 0; turn < 3000; ++turn) {
    Detokenizer detokenizer(tokenizer, turn % 2 == 0);
    std::vector<TokenId> tokens;
    std::string joined;
    for (int count = 0; count < 10; ++count) {
      tokens.push_back(static_cast<TokenId>(120 + random() % 160));
      const std::string piece = detokenizer.push(tokens.back());
      ASSERT_TRUE(is_utf8(piece));
      joined += piece;
    }
    ASSERT_EQ(joined + detokenizer.finish(), tokenizer.decode(tokens, turn % 2 == 0));
  }
}

TEST(StopMatcher, HoldsBackOnlyWhatMightBeAStop) {
  StopMatcher matcher(Strings{"", "END"}, false);
  EXPECT_EQ(matcher.push("a EN"), "a ");
  EXPECT_EQ(matcher.push("E"), "EN");
  EXPECT_EQ(matcher.finish(), "E");
  EXPECT_FALSE(matcher.match());
}

TEST(StopMatcher, AgreesWithAPlainSearchHoweverTheTextIsCut) {
  std::mt19937 random(2);
  const auto word = [&](size_t longest) {
    std::string text(1 + random() % longest, 'a');
    for (char& letter : text) letter += static_cast<char>(random() % 2);
    return text;
  };
  for (int turn = 0; turn < 3000; ++turn) {
    const Strings stops{word(7), word(7)};
    const bool keep = turn % 2 == 0;
    StopMatcher matcher(stops, keep);
    std::string text;
    std::string released;
    for (int count = 0; count < 5; ++count) {
      const std::string piece = word(4);
      text += piece;
      released += matcher.push(piece);
    }

    std::optional<std::string> found;
    for (size_t end = 1; end <= text.size() && !found; ++end) {
      for (const std::string& stop : stops) {
        if (text.substr(0, end).ends_with(stop) && stop.size() > found.value_or("").size()) found = stop;
      }
      if (found) text.resize(keep ? end : end - found->size());
    }
    ASSERT_EQ(matcher.match(), found);
    ASSERT_EQ(released + matcher.finish(), text);
  }
}

}  // namespace
}  // namespace baleen
