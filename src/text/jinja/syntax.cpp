#include "text/jinja/syntax.h"

#include <algorithm>

#include "text/jinja/expression_parser.h"

namespace baleen::jinja {
namespace {

using Kind = Statement::Kind;

constexpr size_t kMaxSourceBytes = kMiB;

// What encloses the statements being read.
struct Context {
  bool in_loop = false;
  bool outermost_scope = true;
};

class StatementParser {
 public:
  explicit StatementParser(std::string_view source) : tokens_(lex(source)) {}

  // Reads up to a tag that starts with one of `ends`, and leaves that word. The last of them closes the
  // block.
  Block block(Context context, std::initializer_list<std::string_view> ends) {
    const ExpressionParser::Nested nested(tokens_);
    Block statements;
    while (tokens_.peek().kind != Token::Kind::kEnd) {
      const int line = tokens_.peek().line;
      if (tokens_.accept("{{")) {
        statements.push_back({.value = tokens_.tuple()});
        tokens_.expect("}}");
      } else if (tokens_.accept("{%")) {
        if (std::ranges::any_of(ends, [&](std::string_view end) { return tokens_.at(end); }))
          return statements;
        statements.push_back(tag(context));
        tokens_.expect("%}");
      } else {
        statements.push_back({.value = {.value = literal(tokens_.next().text)}});
      }
      statements.back().line = line;
    }
    if (ends.size() > 0) tokens_.expected(fmt::format("'{}'", *std::rbegin(ends)));
    return statements;
  }

 private:
  // The rest of the opening tag, the block, and the closing word.
  Block body(Context context, std::string_view end) {
    tokens_.expect("%}");
    Block statements = block(context, {end});
    tokens_.next();
    return statements;
  }

  // Each of these reads up to the last "%}" of its statement.
  Statement tag(Context context) {
    constexpr Context kSealed{.outermost_scope = false};
    const std::string word = tokens_.name();
    if (word == "if") return branch(context);
    if (word == "for") return loop(context);
    if (word == "set") {
      Statement set{.kind = Kind::kSet, .target = tokens_.target()};
      if (tokens_.accept("=")) {
        set.value = tokens_.tuple();
      } else {
        set.kind = Kind::kCapture;
        set.body = body(kSealed, "endset");
      }
      return set;
    }
    if (word == "macro") {
      if (!context.outermost_scope) tokens_.error("a macro inside a loop or another macro is not supported");
      return {.kind = Kind::kMacro, .target = tokens_.signature(), .body = body(kSealed, "endmacro")};
    }
    // transformers marks the assistant's own words with it, for training.
    if (word == "generation") return {.kind = Kind::kGroup, .body = body(kSealed, "endgeneration")};
    if (word == "break" || word == "continue") {
      if (!context.in_loop) tokens_.error(fmt::format("'{}' is outside a loop", word));
      return {.kind = word == "break" ? Kind::kBreak : Kind::kContinue};
    }
    const bool stray = word.starts_with("end") || word == "else" || word == "elif";
    tokens_.error(fmt::format("the tag '{}' is {}", word, stray ? "out of place" : "not supported"));
  }

  Statement branch(Context context) {
    const ExpressionParser::Nested nested(tokens_);
    Statement statement{.kind = Kind::kIf, .line = tokens_.peek().line, .value = tokens_.tuple(false)};
    tokens_.expect("%}");
    statement.body = block(context, {"elif", "else", "endif"});
    const std::string word = tokens_.name();
    if (word == "elif") statement.otherwise.push_back(branch(context));
    if (word == "else") statement.otherwise = body(context, "endif");
    return statement;
  }

  Statement loop(Context context) {
    Statement statement{.kind = Kind::kFor, .target = tokens_.target()};
    tokens_.expect("in");
    statement.value = tokens_.tuple(false);
    if (tokens_.accept("if")) statement.condition = tokens_.expression();
    if (tokens_.at("recursive")) tokens_.error("recursive loops are not supported");
    tokens_.expect("%}");
    statement.body = block({.in_loop = true, .outermost_scope = false}, {"else", "endfor"});
    context.outermost_scope = false;
    if (tokens_.name() == "else") statement.otherwise = body(context, "endfor");
    return statement;
  }

  ExpressionParser tokens_;
};

}  // namespace

Block parse(std::string_view source) {
  require(source.size() <= kMaxSourceBytes, "the template is longer than {}", format_bytes(kMaxSourceBytes));
  return StatementParser(source).block({}, {});
}

}  // namespace baleen::jinja
