#include "text/bpe/splitter.h"

#include <pcre2.h>

#include <algorithm>
#include <array>
#include <new>

#include "core/error.h"
#include "text/utf8.h"

namespace baleen::bpe {
namespace {

// What a ByteLevel stage means by `use_regex`.
constexpr std::string_view kWordPattern =
    R"('(?:[stmd]|re|ve|ll)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

template <class T>
using Handle = std::unique_ptr<T, void (*)(T*)>;

PCRE2_SPTR units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

std::string describe(int code) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(code, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

// The files are written for Oniguruma. PCRE2's \s also takes U+180E, and it would read a nested or
// intersected class as something else without complaint.
std::string translate(std::string_view pattern) {
  std::string result;
  bool in_class = false;
  for (size_t at = 0; at < pattern.size(); ++at) {
    const std::string_view rest = pattern.substr(at);
    if (rest.size() > 1 && rest[0] == '\\') {
      require(std::string_view("hHvQ").find(rest[1]) == std::string_view::npos,
              "pre_tokenizer: {} in a pattern is not supported", rest.substr(0, 2));
      result += rest[1] == 's'   ? R"(\p{White_Space})"
                : rest[1] == 'S' ? R"(\P{White_Space})"
                                 : rest.substr(0, 2);
      ++at;
      continue;
    }
    require(!in_class || (rest[0] != '[' && !rest.starts_with("&&")),
            "pre_tokenizer: nested and intersected character classes are not supported");
    if (rest[0] == '[' || rest[0] == ']') in_class = rest[0] == '[';
    result += rest[0];
  }
  return result;
}

Handle<pcre2_code> compile(std::string_view pattern) {
  const std::string source = translate(pattern);
  int code = 0;
  PCRE2_SIZE offset = 0;
  // In Oniguruma, $ is the end of any line.
  Handle<pcre2_code> compiled(pcre2_compile(units(source), source.size(),
                                            PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C,
                                            &code, &offset, nullptr),
                              pcre2_code_free);
  if (!compiled) fail("pre_tokenizer: cannot compile the pattern \"{:.60}\": {}", pattern, describe(code));
  // Where the system forbids generated code, the interpreter finds the same matches.
  pcre2_jit_compile(compiled.get(), PCRE2_JIT_COMPLETE);
  return compiled;
}

}  // namespace

// Without a pattern, it puts a space before each piece that has none.
struct Splitter::Stage {
  Handle<pcre2_code> pattern{nullptr, pcre2_code_free};
  Split::Keep keep = Split::Keep::kAll;
};

// One call's working state.
class Splitter::Run {
 public:
  Run(const std::vector<Stage>& stages, size_t text_size, const Sink& sink) : stages_(stages), sink_(sink) {
    if (!match_ || !context_) throw std::bad_alloc();
    // Enough to back out of one long run several times, and too little for a pattern that explodes.
    pcre2_set_match_limit(context_.get(), std::min<size_t>(1'000'000 + 16 * text_size, UINT32_MAX));
  }

  void apply(size_t index, std::string_view text) {
    if (text.empty()) return;
    if (index == stages_.size()) return sink_(text);
    const Stage& stage = stages_[index];
    if (!stage.pattern)
      return text[0] == ' ' ? apply(index + 1, text) : apply(index + 1, " " + std::string(text));

    size_t gap = 0;
    for (size_t from = 0; from < text.size() && search(stage, text, from);) {
      const size_t begin = pcre2_get_ovector_pointer(match_.get())[0];
      const size_t end = pcre2_get_ovector_pointer(match_.get())[1];
      require(begin >= gap && end >= begin, "the tokenizer's pattern matches backwards");
      if (stage.keep != Split::Keep::kMatches) apply(index + 1, text.substr(gap, begin - gap));
      if (stage.keep != Split::Keep::kGaps) apply(index + 1, text.substr(begin, end - begin));
      gap = from = end;
      if (begin == end && from < text.size()) next_character(text, from);
    }
    if (stage.keep != Split::Keep::kMatches) apply(index + 1, text.substr(gap));
  }

 private:
  bool search(const Stage& stage, std::string_view text, size_t from) {
    const int code = pcre2_match(stage.pattern.get(), units(text), text.size(), from, PCRE2_NO_UTF_CHECK,
                                 match_.get(), context_.get());
    if (code < PCRE2_ERROR_NOMATCH)
      reject("", "the tokenizer's pattern cannot split this text: {}", describe(code));
    return code >= 0;
  }

  const std::vector<Stage>& stages_;
  const Sink& sink_;
  Handle<pcre2_match_data> match_{pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
  Handle<pcre2_match_context> context_{pcre2_match_context_create(nullptr), pcre2_match_context_free};
};

Splitter::Splitter(const Spec& spec) {
  for (const Split& split : spec.splits)
    stages_.push_back({.pattern = compile(split.pattern), .keep = split.keep});
  if (spec.add_prefix_space) stages_.emplace_back();
  if (spec.split_words) stages_.push_back({.pattern = compile(kWordPattern)});
}

Splitter::~Splitter() = default;

void Splitter::split(std::string_view text, const Sink& sink) const {
  Run(stages_, text.size(), sink).apply(0, text);
}

}  // namespace baleen::bpe
