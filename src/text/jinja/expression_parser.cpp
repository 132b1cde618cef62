#include "text/jinja/expression_parser.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "text/jinja/builtins.h"

namespace baleen::jinja {
namespace {

using Kind = Expression::Kind;

struct Spelling {
  std::string_view symbol;
  Operator op;
  int level;  // higher binds tighter; 0 is the comparisons
};

constexpr int kTightestLevel = 4;
constexpr auto kSpellings = std::to_array<Spelling>({
    {"==", Operator::kEqual, 0},
    {"!=", Operator::kNotEqual, 0},
    {"<", Operator::kLess, 0},
    {"<=", Operator::kLessEqual, 0},
    {">", Operator::kGreater, 0},
    {">=", Operator::kGreaterEqual, 0},
    {"in", Operator::kIn, 0},
    {"+", Operator::kAdd, 1},
    {"-", Operator::kSubtract, 1},
    {"~", Operator::kConcatenate, 2},
    {"*", Operator::kMultiply, 3},
    {"/", Operator::kDivide, 3},
    {"//", Operator::kFloorDivide, 3},
    {"%", Operator::kModulo, 3},
    {"**", Operator::kPower, 4},
});

std::optional<Operator> accept_operator(ExpressionParser& parser, int level) {
  for (const Spelling& spelling : kSpellings) {
    if (spelling.level == level && parser.accept(spelling.symbol)) return spelling.op;
  }
  if (level > 0 || !parser.at("not") || !parser.at("in", 1)) return std::nullopt;
  parser.next();
  parser.next();
  return Operator::kNotIn;
}

Expression constant(Value value) { return {.value = std::move(value)}; }
Expression variable(std::string name) { return {.kind = Kind::kVariable, .name = std::move(name)}; }

}  // namespace

ExpressionParser::Nested::Nested(ExpressionParser& parser) : parser_(parser) {
  if (parser.nesting_ == kMaxNesting) parser.error(fmt::format("nested more than {} deep", kMaxNesting));
  ++parser.nesting_;
}

const Token& ExpressionParser::peek(size_t ahead) const {
  return tokens_[std::min(position_ + ahead, tokens_.size() - 1)];
}

const Token& ExpressionParser::next() {
  const Token& token = peek();
  ++position_;
  return token;
}

bool ExpressionParser::at(std::string_view word, size_t ahead) const {
  const Token& token = peek(ahead);
  return token.kind != Token::Kind::kText && token.kind != Token::Kind::kString && token.text == word;
}

bool ExpressionParser::accept(std::string_view word) {
  const bool found = at(word);
  if (found) next();
  return found;
}

void ExpressionParser::expect(std::string_view word) {
  if (!accept(word)) expected(fmt::format("'{}'", word));
}

std::string ExpressionParser::name() {
  if (peek().kind != Token::Kind::kName) expected("a name");
  return next().text;
}

void ExpressionParser::error(std::string_view message) const { fail("line {}: {}", peek().line, message); }

void ExpressionParser::expected(std::string_view what) const {
  error(peek().kind == Token::Kind::kEnd ? fmt::format("expected {} before the end", what)
                                         : fmt::format("expected {}, not '{:.40}'", what, peek().text));
}

void ExpressionParser::adopt(Expression& parent, Expression child) const {
  parent.height = std::max(parent.height, child.height + 1);
  if (parent.height > kMaxHeight) error(fmt::format("an expression has more than {} levels", kMaxHeight));
  parent.operands.push_back(std::move(child));
}

template <class... Children>
Expression ExpressionParser::node(Kind kind, Children... children) const {
  Expression parent{.kind = kind};
  (adopt(parent, std::move(children)), ...);
  return parent;
}

Expression ExpressionParser::operation(Operator op, Expression left, Expression right) const {
  Expression result = node(Kind::kOperator, std::move(left), std::move(right));
  result.op = op;
  return result;
}

Expression ExpressionParser::tuple(bool with_conditional) {
  Expression first = with_conditional ? expression() : disjunction();
  if (!at(",")) return first;
  Expression result = node(Kind::kTuple, std::move(first));
  while (accept(",") && !at(")") && peek().kind != Token::Kind::kClose) {
    adopt(result, with_conditional ? expression() : disjunction());
  }
  return result;
}

Expression ExpressionParser::target() {
  const Nested nested(*this);
  Expression all = node(Kind::kTuple);
  do {
    if (accept("(")) {
      adopt(all, target());
      expect(")");
    } else if (at(".", 1)) {
      Expression member = node(Kind::kAttribute, variable(name()));
      next();
      member.name = name();
      adopt(all, std::move(member));
    } else {
      adopt(all, variable(name()));
    }
  } while (accept(","));
  return std::move(all.operands.size() == 1 ? all.operands[0] : all);
}

Expression ExpressionParser::signature() {
  Expression call = node(Kind::kCall, variable(name()));
  expect("(");
  arguments(call);
  for (const Expression& parameter : call.operands) {
    if (parameter.kind != Kind::kVariable && parameter.kind != Kind::kNamed)
      error("a macro's parameters must be names");
  }
  return call;
}

Expression ExpressionParser::expression() {
  const Nested nested(*this);
  Expression result = disjunction();
  while (accept("if")) {
    Expression condition = disjunction();
    result = node(Kind::kConditional, std::move(condition), std::move(result),
                  accept("else") ? expression() : constant({}));
  }
  return result;
}

Expression ExpressionParser::disjunction() {
  Expression result = conjunction();
  while (accept("or")) result = node(Kind::kOr, std::move(result), conjunction());
  return result;
}

Expression ExpressionParser::conjunction() {
  Expression result = negation();
  while (accept("and")) result = node(Kind::kAnd, std::move(result), negation());
  return result;
}

Expression ExpressionParser::negation() {
  if (!accept("not")) return comparison();
  const Nested nested(*this);
  return node(Kind::kNot, negation());
}

// `a < b < c` is `a < b and b < c`. The middle is copied, so it must be small.
Expression ExpressionParser::comparison() {
  constexpr int kMaxMiddleHeight = 3;
  Expression result = arithmetic(1);
  if (const auto op = accept_operator(*this, 0)) result = operation(*op, std::move(result), arithmetic(1));
  for (const Expression* last = &result; const auto op = accept_operator(*this, 0);
       last = &result.operands[1]) {
    Expression middle = last->operands[1];
    if (middle.height > kMaxMiddleHeight)
      error("chained comparisons are supported only around a simple value");
    Expression link = operation(*op, std::move(middle), arithmetic(1));
    result = node(Kind::kAnd, std::move(result), std::move(link));
  }
  return result;
}

Expression ExpressionParser::arithmetic(int level) {
  if (level > kTightestLevel) return filters(unary());
  Expression result = arithmetic(level + 1);
  while (const auto op = accept_operator(*this, level))
    result = operation(*op, std::move(result), arithmetic(level + 1));
  return result;
}

Expression ExpressionParser::unary() {
  if (!at("-") && !at("+")) return postfix(primary());
  const Nested nested(*this);
  const Operator op = next().text == "-" ? Operator::kSubtract : Operator::kAdd;
  return operation(op, constant(int64_t{0}), unary());
}

Expression ExpressionParser::primary() {
  switch (peek().kind) {
    case Token::Kind::kName:
      if (accept("true") || accept("True")) return constant(true);
      if (accept("false") || accept("False")) return constant(false);
      if (accept("none") || accept("None")) return constant(None{});
      if (at("varargs") || at("kwargs") || at("caller"))
        error(fmt::format("'{}' is not supported", peek().text));
      return variable(name());
    case Token::Kind::kString: {
      std::string text;
      while (peek().kind == Token::Kind::kString) text += next().text;
      return constant(literal(text));
    }
    case Token::Kind::kInteger:
    case Token::Kind::kFloat:
      return number();
    default:
      break;
  }
  if (accept("[")) return bracketed(Kind::kList, "]");
  if (accept("{")) return bracketed(Kind::kDict, "}");
  if (!accept("(")) expected("a value");
  Expression inner = at(")") ? node(Kind::kTuple) : tuple();
  expect(")");
  return inner;
}

Expression ExpressionParser::number() {
  const auto read = [&](auto value) {
    const std::string& text = next().text;
    if (std::from_chars(text.data(), text.data() + text.size(), value).ec != std::errc()) {
      error(fmt::format("the number {:.40} is out of range", text));
    }
    return constant(value);
  };
  return peek().kind == Token::Kind::kInteger ? read(int64_t{0}) : read(0.0);
}

Expression ExpressionParser::bracketed(Kind kind, std::string_view close) {
  Expression result = node(kind);
  while (!accept(close)) {
    adopt(result, expression());
    if (kind == Kind::kDict) {
      expect(":");
      adopt(result, expression());
    }
    if (!at(close)) expect(",");
  }
  return result;
}

Expression ExpressionParser::postfix(Expression subject) {
  while (true) {
    if (accept(".")) {
      subject = attribute(std::move(subject));
    } else if (accept("[")) {
      subject = subscript(std::move(subject));
      expect("]");
    } else if (accept("(")) {
      subject = node(Kind::kCall, std::move(subject));
      arguments(subject);
    } else {
      return subject;
    }
  }
}

Expression ExpressionParser::attribute(Expression subject) {
  if (peek().kind == Token::Kind::kInteger) return node(Kind::kItem, std::move(subject), number());
  Expression result = node(Kind::kAttribute, std::move(subject));
  result.name = name();
  if (accept("(")) {
    if (!is_method_name(result.name)) error(fmt::format("the method '{}' is not supported", result.name));
    result.kind = Kind::kMethod;
    arguments(result);
  }
  return result;
}

Expression ExpressionParser::subscript(Expression subject) {
  const auto bound = [&] { return at(":") || at("]") ? constant(None{}) : expression(); };
  Expression start = at(":") ? bound() : expression();
  if (!accept(":")) return node(Kind::kItem, std::move(subject), std::move(start));
  Expression stop = bound();
  Expression step = accept(":") ? bound() : constant(None{});
  return node(Kind::kSlice, std::move(subject), std::move(start), std::move(stop), std::move(step));
}

Expression ExpressionParser::filters(Expression subject) {
  while (true) {
    if (accept("|")) {
      subject = node(Kind::kBuiltin, std::move(subject));
      subject.name = name();
      subject.builtin = find_filter(subject.name);
      if (subject.builtin == nullptr) error(fmt::format("the filter '{}' is not supported", subject.name));
      if (accept("(")) arguments(subject);
    } else if (accept("is")) {
      subject = accept("not") ? node(Kind::kNot, test(std::move(subject))) : test(std::move(subject));
    } else {
      return subject;
    }
  }
}

Expression ExpressionParser::test(Expression subject) {
  Expression result = node(Kind::kBuiltin, std::move(subject));
  result.name = name();
  result.builtin = find_test(result.name);
  if (result.builtin == nullptr) error(fmt::format("the test '{}' is not supported", result.name));
  // One argument may follow without brackets.
  const bool value_follows =
      peek().kind == Token::Kind::kSymbol ? at("[") || at("{") : peek().kind != Token::Kind::kClose;
  if (accept("(")) {
    arguments(result);
  } else if (value_follows && !at("else") && !at("or") && !at("and")) {
    adopt(result, postfix(primary()));
  }
  return result;
}

void ExpressionParser::arguments(Expression& call) {
  while (!accept(")")) {
    if (at("*")) error("unpacking arguments with * is not supported");
    if (accept("**")) {
      adopt(call, node(Kind::kUnpacked, expression()));
    } else if (at("=", 1)) {
      Expression named{.kind = Kind::kNamed, .name = name()};
      next();
      adopt(named, expression());
      adopt(call, std::move(named));
    } else {
      adopt(call, expression());
    }
    if (!at(")")) expect(",");
  }
}

}  // namespace baleen::jinja
