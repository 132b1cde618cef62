#include "placement/files.h"

#include <gmock/gmock.h>

#include <fstream>

#include "checkpoint/failure.h"
#include "placement/balance.h"

namespace baleen {
namespace {

using Parts = std::vector<std::string>;

const Counts kCounts{3, 4, {0, 0, 0, 0, 11, 22, 33, 44, 70005, 0, 301, 8}};
const char* const kCountsText = "{\r\n\"logical_count\": [[0,0,0,0], [11,22,33,44],\r\n[70005,0,301,8]]}\r\n";

std::string dump(std::string_view name) { return fmt::format("tests/placement/dumps/{}.pt", name); }

std::string bytes_of(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

Placement placement_of(const std::string& rows) {
  return read_expert_file(R"({"physical_to_logical_map": )" + rows + "}").placement.value();
}

void expect_refusal(const std::string& argument, const Parts& parts) {
  SCOPED_TRACE(argument.substr(0, 200));
  expect_error([&] { read_expert_file(argument); }, parts);
}

TEST(ExpertFiles, ReadsEverySpellingOfTheSameCounts) {
  for (
      const std::string text : {
          kCountsText,
          R"( {"version": 1, "logical_count": [[0.0,-0.0,0,0], [11.0,2.2e1,33,44], [70005,0,301,8]]})",
          R"({"rank": 0, "other": {"logical_count": [["x"]], "version": 9}, "rate": null, "logical_count":
               [[[0,0,0,0], [1,2,3,4], [70000,0,300,8]], [[0,0,0,0], [10,20,30,40], [5,0,1,0]]]})",
          R"({"records": [{"input_ids": [1, 2], "global_physical_count": [[0,0,0,0,0], [40,33,22,11,1], [5,0,1,0,0]]},
                           {"global_physical_count": [[0,0,0,0,0], [1,0,0,0,2], [30000,0,300,8,40000]]}],
               "last_physical_to_logical_map": [[-1,-1,-1,-1,-1], [3,2,1,0,3], [0,1,2,3,0]]})",
      }) {
    const ExpertFile file = read_expert_file(text);
    EXPECT_EQ(file.counts, kCounts) << text;
    EXPECT_FALSE(file.placement);
  }
}

TEST(ExpertFiles, ReadsWhatWindowsSaves) {
  EXPECT_EQ(read_expert_file("\xEF\xBB\xBF" + std::string(kCountsText)).counts, kCounts);
  std::string little = "\xFF\xFE";
  std::string big = "\xFE\xFF";
  for (const char letter : std::string_view(kCountsText)) {
    little += {letter, '\0'};
    big += {'\0', letter};
  }
  EXPECT_EQ(parse_expert_file(little, "file").counts, kCounts);
  EXPECT_EQ(parse_expert_file(big, "file").counts, kCounts);
}

TEST(ExpertFiles, RefusesBadCountsByPlace) {
  for (const auto& [rows, parts] : std::vector<std::pair<std::string, Parts>>{
           {"[[1,2],[3,-4]]", {"layer 1, expert 1", "negative", "-4"}},
           {"[[[1,2]],[[3,4]],[[-1,6]]]", {"step 2, layer 0, expert 0", "negative"}},
           {R"([[1,2],["3",4]])", {"layer 1, expert 0", "a string"}},
           {"[[1,null]]", {"layer 0, expert 1", "null"}},
           {"[[true]]", {"layer 0, expert 0", "true"}},
           {"[[1,{}]]", {"layer 0, expert 1", "an object"}},
           {"[[1,2],[3,NaN]]", {"layer 1, expert 1", "not valid JSON"}},
           {"[[1,1e999]]", {"layer 0, expert 1"}},
           {"[[1,2.5]]", {"layer 0, expert 1", "whole number", "2.5"}},
           {"[[18446744073709551615]]", {"layer 0, expert 0"}},
           {"[[[1099511627776]],[[1]]]", {"step 1, layer 0, expert 0", "limit"}},
           {"[[1,2],[3]]", {"layer 1:", "1 experts", "have 2"}},
           {"[[1,2],[3,4,5]]", {"layer 1, expert 2", "only 2"}},
           {"[[[1],[2]],[[3]]]", {"step 1:", "1 layers"}},
           {"[[[1]],[[2],[3]]]", {"step 1, layer 1", "only 1 layers"}},
           {"[[1],[[2]]]", {"layer 1, expert 0", "found a list"}},
           {"[[1],2]", {"layer 1", "expected a list"}},
           {"[1,2]", {"layer 0", "expected a list"}},
           {"[[[[1]]]]", {"found a list"}},
           {"[[]]", {"layer 0", "empty"}},
           {"[]", {"logical_count: the list is empty"}},
           {"7", {"expected a list"}},
       })
    expect_refusal(R"({"logical_count": )" + rows + "}", parts);
}

TEST(ExpertFiles, RefusesWhatIsNoSuchFile) {
  expect_refusal(R"({"version": 2, "logical_count": [[1]]})", {"version is 2", "reads version 1"});
  expect_refusal(R"({"logical_count": [[1]], "version": "1"})", {"version", "a string"});
  expect_refusal(R"({"logical_count": [[1]], "logical_count": [[1]]})", {"twice"});
  expect_refusal(R"({"logical_count": [[1]]} {})", {"not valid JSON"});
  expect_refusal(R"({"logical_count": [[1)", {"not valid JSON"});
  expect_refusal(R"({"counts": [[1]]})", {"no logical_count"});
  expect_refusal("[[0, 1]]", {"expected an object with physical_to_logical_map"});
  expect_refusal("absent.json", {"cannot read absent.json", "No such file"});
  expect_refusal("tests", {"cannot read tests", "directory"});
  expect_refusal("/dev/null", {"is empty"});

  const std::string records = R"({"records": [{}, {"global_physical_count": )";
  expect_refusal(records + "[[1,-2]]}]}", {"record 1, global_physical_count, layer 0, slot 1"});
  expect_refusal(records + "[[1,2]]}]}", {"no last_physical_to_logical_map"});
  expect_refusal(records + R"([[1,2]]}], "last_physical_to_logical_map": [[0]]})", {"2 slots", "1 of 1"});
  expect_refusal(records + R"([[1,2]]}], "last_physical_to_logical_map": [[0,-1]]})",
                 {"layer 0, slot 1: -1"});
}

TEST(ExpertFiles, HasLimits) {
  const auto repeated = [](std::string_view piece, int times) {
    std::string text;
    while (times-- > 0) text += piece;
    return text;
  };
  expect_refusal(R"({"other": )" + repeated("[", 100000), {"nested more than 32"});
  const std::string opening = R"({"logical_count": [)";
  EXPECT_EQ(read_expert_file(opening + "[" + repeated("1,", kMostSlots - 1) + "1]]}").counts->width,
            kMostSlots);
  expect_refusal(opening + "[" + repeated("1,", kMostSlots) + "1]]}", {"expert 4096", "limit"});
  expect_refusal(opening + repeated("[1],", kMostLayers) + "[1]]}", {"layer 1024", "limit"});
}

TEST(ExpertFiles, ChecksPlacements) {
  EXPECT_EQ(placement_of("[[0,1,2,0], [0.0,1,2,0]]"), trivial_placement(2, 3, 4));
  const auto check = [](const std::string& rows) { check_placement(placement_of(rows), 1, 3, 4, "p.json"); };
  check("[[-1,-1,-1,-1], [2,2,1,0]]");
  expect_error([&] { check("[[0,0,0,0], [0,1,3,2]]"); }, {"p.json: layer 1, slot 2", "expert 3"});
  expect_error([&] { check("[[0,0,0,0], [0,1,2,-1]]"); }, {"layer 1, slot 3", "expert -1"});
  expect_error([&] { check("[[0,0,0,0], [0,2,2,0]]"); },
               {"layer 1 has no slot for expert 1", "slots 1 and 2"});
  expect_error([&] { check("[[0,1,2,0,1]]"); }, {"5 slots", "need 4", "--ep-num-redundant-experts 2"});
  expect_error([&] { check("[[0,1,2,0], [0,1,2]]"); }, {"layer 1", "3 slots"});
  expect_error([&] { check("[[0,1,2,4294967296]]"); }, {"layer 0, slot 3"});
  expect_error([&] { check("[[[0,1,2,0]]]"); }, {"layer 0, slot 0", "found a list"});
}

TEST(TorchFiles, ReadsWhatTorchSaved) {
  for (const char* name : {"stat_on_gpu", "strided", "float", "protocol_4", "per_pass", "per_token"})
    EXPECT_EQ(read_expert_file(dump(name)).counts, kCounts) << name;
  EXPECT_THAT(bytes_of(dump("stat_on_gpu")), testing::HasSubstr("cuda:3"));
  EXPECT_EQ(read_expert_file("tests/fuzz/corpus/expert_file/stat.pt").counts, kCounts);  // has no checksums
  EXPECT_EQ(read_expert_file(dump("map")).placement,
            placement_of("[[0,1,2,3,0,1], [3,2,1,0,3,2], [0,1,0,2,3,0]]"));
}

TEST(TorchFiles, RefusesAllButData) {
  expect_refusal(dump("negative"), {"negative.pt", "step 1, layer 2, expert 3", "-4"});
  expect_refusal(dump("nan"), {"layer 1, expert 2", "nan"});
  expect_refusal(dump("object"), {"\"Fraction\" of \"fractions\""});
  expect_refusal(dump("cycle"), {"found a list"});
  expect_refusal(dump("endless"), {"repeats its values"});
  expect_refusal(dump("legacy"), {"before PyTorch 1.6"});
}

TEST(TorchFiles, DamageNeverChangesACount) {
  const std::string whole = bytes_of(dump("stat_on_gpu"));
  int refused = 0;
  for (size_t at = 0; at < whole.size(); ++at) {
    EXPECT_THROW(parse_expert_file(whole.substr(0, std::min(at, whole.size() - 3)), "file"), Error);
    std::string damaged = whole;
    damaged[at] ^= 0x10;
    try {
      EXPECT_EQ(parse_expert_file(damaged, "file").counts, kCounts) << at;
    } catch (const Error&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 300);
}

}  // namespace
}  // namespace baleen
