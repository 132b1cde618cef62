#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/jinja/lexer.h"
#include "text/jinja/syntax.h"

namespace baleen::jinja {

// Reads tokens, and the expressions among them by recursive descent with Jinja's precedence.
class ExpressionParser {
 public:
  // Parsing and evaluating both recurse, so both are bounded.
  static constexpr int kMaxNesting = 100;
  static constexpr int kMaxHeight = 200;

  class Nested {
   public:
    explicit Nested(ExpressionParser& parser);
    ~Nested() { --parser_.nesting_; }

   private:
    ExpressionParser& parser_;
  };

  explicit ExpressionParser(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  const Token& peek(size_t ahead = 0) const;
  const Token& next();
  // These match keywords and punctuation, never a string or text that reads the same.
  bool at(std::string_view word, size_t ahead = 0) const;
  bool accept(std::string_view word);
  void expect(std::string_view word);
  std::string name();
  [[noreturn]] void error(std::string_view message) const;
  [[noreturn]] void expected(std::string_view what) const;

  Expression expression();
  // `a, b` without brackets. In a loop's head an `if` is not part of the expression.
  Expression tuple(bool with_conditional = true);
  Expression target();
  // A name and a bracketed list of arguments.
  Expression signature();

 private:
  template <class... Children>
  Expression node(Expression::Kind kind, Children... children) const;
  void adopt(Expression& parent, Expression child) const;
  Expression operation(Operator op, Expression left, Expression right) const;

  Expression disjunction();
  Expression conjunction();
  Expression negation();
  Expression comparison();
  Expression arithmetic(int level);
  Expression unary();
  Expression primary();
  Expression number();
  Expression bracketed(Expression::Kind kind, std::string_view close);
  Expression postfix(Expression subject);
  Expression attribute(Expression subject);
  Expression subscript(Expression subject);
  Expression filters(Expression subject);
  Expression test(Expression subject);
  void arguments(Expression& call);

  std::vector<Token> tokens_;
  size_t position_ = 0;
  int nesting_ = 0;
};

}  // namespace baleen::jinja
