#include "text/jinja/render.h"

#include <algorithm>
#include <deque>
#include <span>

#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/printing.h"

namespace baleen::jinja {
namespace {

// Of blocks and expressions together, through macros. It bounds the stack.
constexpr int kMaxDepth = 400;

using Bindings = std::vector<std::pair<std::string_view, Value>>;

// An `if` has none of its own. Each turn of a loop has one, so what it sets is forgotten.
struct Scope {
  const Scope* parent = nullptr;
  Bindings bindings;
};

enum class Flow : uint8_t { kOnward, kBreak, kContinue };

class Renderer {
 public:
  Renderer(const Dict& variables, const Limits& limits) : variables_(variables), budget_(limits) {}

  MarkedText run(const Block& program) {
    try {
      Writer writer(budget_);
      execute(program, outermost_, writer);
      return writer.take();
    } catch (const Raised&) {
      throw;
    } catch (const Error& error) {
      fail("line {}: {}", line_, error.what());
    }
  }

 private:
  class Deeper {
   public:
    explicit Deeper(Renderer& renderer) : depth_(renderer.depth_) {
      renderer.budget_.step();
      require(++depth_ <= kMaxDepth, "rendering nests more than {} deep", kMaxDepth);
    }
    ~Deeper() { --depth_; }

   private:
    int& depth_;
  };

  Flow execute(const Block& block, Scope& scope, Writer& writer) {
    for (const Statement& statement : block) {
      const Deeper deeper(*this);
      line_ = statement.line;
      if (const Flow flow = execute(statement, scope, writer); flow != Flow::kOnward) return flow;
    }
    return Flow::kOnward;
  }

  Flow execute(const Statement& statement, Scope& scope, Writer& writer) {
    using enum Statement::Kind;
    switch (statement.kind) {
      case kPrint:
        print(evaluate(statement.value, scope), writer);
        break;
      case kIf:
        return execute(evaluate(statement.value, scope).truthy() ? statement.body : statement.otherwise,
                       scope, writer);
      case kFor:
        return loop(statement, scope, writer);
      case kSet:
        assign(statement.target, evaluate(statement.value, scope), scope);
        break;
      case kCapture:
        assign(statement.target, capture(statement.body, {.parent = &scope}), scope);
        break;
      case kMacro: {
        const std::string& name = statement.target.operands[0].name;
        bind(scope.bindings, name, Callable{.name = name, .macro = &statement});
        break;
      }
      case kGroup:
        writer.write(capture(statement.body, {.parent = &scope}));
        break;
      case kBreak:
        return Flow::kBreak;
      case kContinue:
        return Flow::kContinue;
    }
    return Flow::kOnward;
  }

  MarkedText capture(const Block& block, Scope scope) {
    const int line = line_;
    Writer writer(budget_);
    execute(block, scope, writer);
    line_ = line;
    return writer.take();
  }

  Flow loop(const Statement& statement, const Scope& outer, Writer& writer) {
    const auto list = std::make_shared<List>();
    for (Value& item : items_of(evaluate(statement.value, outer), budget_)) {
      if (statement.condition) {
        Scope scope{.parent = &outer};
        assign(statement.target, item, scope);
        if (!evaluate(*statement.condition, scope).truthy()) continue;
      }
      list->depth = std::max(list->depth, item.depth() + 1);
      list->items.push_back(std::move(item));
    }
    // Jinja runs `else` unless some turn reached the end of the body.
    bool completed = false;
    for (size_t index = 0; index < list->items.size(); ++index) {
      budget_.step();
      Scope scope{.parent = &outer, .bindings = {{"loop", Loop{.list = list, .index = index}}}};
      assign(statement.target, list->items[index], scope);
      const Flow flow = execute(statement.body, scope, writer);
      if (flow == Flow::kBreak) break;
      completed |= flow == Flow::kOnward;
    }
    Scope scope{.parent = &outer};
    return completed ? Flow::kOnward : execute(statement.otherwise, scope, writer);
  }

  void bind(Bindings& bindings, std::string_view name, Value value) {
    budget_.spend(bindings.size() + sizeof(Bindings::value_type));
    const auto old = std::ranges::find(bindings, name, &Bindings::value_type::first);
    if (old != bindings.end()) {
      old->second = std::move(value);
    } else {
      bindings.emplace_back(name, std::move(value));
    }
  }

  void assign(const Expression& target, Value value, Scope& scope) {
    if (target.kind == Expression::Kind::kVariable)
      return bind(scope.bindings, target.name, std::move(value));
    if (target.kind == Expression::Kind::kAttribute) {
      const Value owner = evaluate(target.operands[0], scope);
      if (!owner.is<Namespace*>())
        fail("cannot set an attribute of {}; only a namespace can change", owner.describe());
      return bind((*owner.as<Namespace*>())->attributes, target.name, std::move(value));
    }
    const auto items = items_of(value, budget_);
    require(items.size() == target.operands.size(), "cannot unpack {} values into {} names", items.size(),
            target.operands.size());
    for (size_t index = 0; index < items.size(); ++index) assign(target.operands[index], items[index], scope);
  }

  Value look_up(std::string_view name, const Scope& innermost) {
    for (const Scope* scope = &innermost; scope != nullptr; scope = scope->parent) {
      budget_.spend(scope->bindings.size());
      const auto binding = std::ranges::find(scope->bindings, name, &Bindings::value_type::first);
      if (binding != scope->bindings.end()) return binding->second;
    }
    for (const auto& [key, value] : variables_.entries) {
      budget_.spend(sizeof(void*));
      if (key.text().str() == name) return value;
    }
    return find_function(name) != nullptr ? Value(Callable{.name = name}) : Undefined{name};
  }

  Value evaluate(const Expression& expression, const Scope& scope) {
    using enum Expression::Kind;
    const Deeper deeper(*this);
    const auto operand = [&](size_t index) { return evaluate(expression.operands[index], scope); };
    switch (expression.kind) {
      case kLiteral:
        return expression.value;
      case kVariable:
        return look_up(expression.name, scope);
      case kList:
      case kTuple:
      case kDict:
        return collect(expression, scope);
      case kAttribute:
        return get_attribute(operand(0), expression.name, budget_);
      case kItem:
        return get_item(operand(0), operand(1), budget_);
      case kSlice:
        return get_slice(operand(0), operand(1), operand(2), operand(3), budget_);
      case kCall:
      case kMethod:
      case kBuiltin:
        return invoke(expression, scope);
      case kNamed:
      case kUnpacked:
        return operand(0);
      case kNot:
        return !operand(0).truthy();
      case kAnd:
      case kOr: {
        const Value left = operand(0);
        return left.truthy() == (expression.kind == kOr) ? left : operand(1);
      }
      case kOperator: {
        const Value left = operand(0);  // first, since a macro on either side may change a namespace
        return apply(expression.op, left, operand(1), budget_);
      }
      case kConditional:
        return operand(operand(0).truthy() ? 1 : 2);
    }
    return {};
  }

  Value collect(const Expression& expression, const Scope& scope) {
    budget_.spend(expression.operands.size() + 4, sizeof(Value));
    List list{.kind = expression.kind == Expression::Kind::kTuple ? List::Kind::kTuple : List::Kind::kList};
    for (const Expression& operand : expression.operands) list.items.push_back(evaluate(operand, scope));
    if (expression.kind != Expression::Kind::kDict) return list;
    Dict dict;
    for (size_t at = 0; at < list.items.size(); at += 2)
      set_key(dict, list.items[at], list.items[at + 1], budget_);
    return dict;
  }

  Value invoke(const Expression& expression, const Scope& scope) {
    Call call{.self = evaluate(expression.operands[0], scope), .budget = budget_};
    for (const Expression& argument : std::span(expression.operands).subspan(1)) {
      if (argument.kind == Expression::Kind::kNamed) {
        call.named.emplace_back(argument.name, evaluate(argument, scope));
      } else if (argument.kind == Expression::Kind::kUnpacked) {
        const Dict& dict = unpacked_.emplace_back(evaluate(argument, scope)).dict();
        budget_.spend(dict.entries.size(), sizeof(Bindings::value_type));
        for (const auto& [key, value] : dict.entries) call.named.emplace_back(key.text().str(), value);
      } else {
        call.positional.push_back(evaluate(argument, scope));
      }
    }
    if (expression.kind == Expression::Kind::kBuiltin) return expression.builtin->run(call);
    if (expression.kind == Expression::Kind::kMethod) {
      const Builtin* method = find_method(call.self, expression.name);
      if (method == nullptr) fail("cannot call '{}' on {}", expression.name, call.self.describe());
      return method->run(call);
    }
    const auto* callable = call.self.as<Callable>();
    if (callable != nullptr && callable->macro != nullptr) return expand(*callable->macro, call);
    const Builtin* function = callable != nullptr ? find_function(callable->name) : nullptr;
    if (function == nullptr) fail("cannot call {}", call.self.describe());
    if (function->run != nullptr) return function->run(call);

    require(call.positional.empty(), "a namespace's attributes must be given by name");
    budget_.spend(call.named.size() + 1, sizeof(Bindings::value_type));
    return &namespaces_.emplace_back(Namespace{std::move(call.named)});
  }

  // A macro sees its arguments and the outermost scope, never its caller's.
  Value expand(const Statement& macro, const Call& call) {
    const std::string& name = macro.target.operands[0].name;
    const auto parameters = std::span(macro.target.operands).subspan(1);
    require(call.positional.size() <= parameters.size(), "the macro '{}' takes at most {} arguments", name,
            parameters.size());
    Scope scope{.parent = &outermost_};
    size_t named_used = 0;
    for (size_t index = 0; index < parameters.size(); ++index) {
      const Expression& parameter = parameters[index];
      const auto named = std::ranges::find(call.named, parameter.name, &Bindings::value_type::first);
      Value value = Undefined{parameter.name};
      if (index < call.positional.size()) {
        value = call.positional[index];
      } else if (named != call.named.end()) {
        value = named->second;
        ++named_used;
      } else if (parameter.kind == Expression::Kind::kNamed) {
        value = evaluate(parameter, scope);
      }
      bind(scope.bindings, parameter.name, std::move(value));
    }
    require(named_used == call.named.size(), "the macro '{}' was given an unknown or repeated argument",
            name);
    return capture(macro.body, std::move(scope));
  }

  const Dict& variables_;
  Budget budget_;
  Scope outermost_;
  std::deque<Namespace> namespaces_;
  std::vector<Value> unpacked_;  // their keys have become names, which are only views
  int depth_ = 0;
  int line_ = 0;
};

}  // namespace

MarkedText render(const Block& program, const Dict& variables, const Limits& limits) {
  return Renderer(variables, limits).run(program);
}

}  // namespace baleen::jinja
