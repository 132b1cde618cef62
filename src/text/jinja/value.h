#pragma once

// A template's values, which behave as Python's do. All but namespaces are immutable, so copies share.

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "text/marked_text.h"

namespace baleen::jinja {

class Value;
struct Statement;

// Whatever walks a value recurses, so nesting is bounded where containers are made.
inline constexpr int kMaxValueDepth = 128;

struct Undefined {
  std::string_view name;  // for errors; points into the template
};
struct None {};

struct List {
  // Jinja's `map`, `select` and the like give generators, which are true even when empty.
  enum class Kind : uint8_t { kList, kTuple, kGenerator };

  std::vector<Value> items;
  Kind kind = Kind::kList;
  int depth = 1;
};

struct Dict {
  std::vector<std::pair<Value, Value>> entries;
  int depth = 1;
};

// The renderer owns these, since they can refer to themselves.
struct Namespace {
  std::vector<std::pair<std::string_view, Value>> attributes;
};

// The variable `loop`.
struct Loop {
  std::shared_ptr<const List> list;
  size_t index = 0;
};

// A macro, or else a built-in function or method.
struct Callable {
  std::string_view name;
  const Statement* macro = nullptr;
};

class Value {
 public:
  Value(Undefined value = {}) : data_(value) {}
  Value(None value) : data_(value) {}
  Value(Namespace* value) : data_(value) {}
  Value(Callable value) : data_(value) {}
  Value(Loop value) : data_(std::move(value)) {}
  Value(MarkedText text);
  Value(List list);
  Value(Dict dict);
  // Exact types only, so that neither a pointer nor a size converts by accident.
  template <class T>
    requires std::same_as<T, bool> || std::same_as<T, int64_t> || std::same_as<T, double>
  Value(T number) : data_(number) {}

  // Null unless it is a T. Namespaces are held as `Namespace*`.
  template <class T>
  const T* as() const {
    if constexpr (std::same_as<T, MarkedText> || std::same_as<T, List> || std::same_as<T, Dict>) {
      const auto* shared = std::get_if<std::shared_ptr<const T>>(&data_);
      return shared != nullptr ? shared->get() : nullptr;
    } else {
      return std::get_if<T>(&data_);
    }
  }
  template <class T>
  bool is() const {
    return as<T>() != nullptr;
  }

  // As in Python, booleans are integers.
  bool is_integer() const { return is<int64_t>() || is<bool>(); }
  bool is_number() const { return is_integer() || is<double>(); }
  bool truthy() const;
  int depth() const;

  // These throw Error for another type.
  int64_t integer() const;
  double number() const;
  const MarkedText& text() const;
  const Dict& dict() const;

  // "a string", "the undefined value 'x'".
  std::string describe() const;

 private:
  std::variant<Undefined, None, bool, int64_t, double, std::shared_ptr<const MarkedText>,
               std::shared_ptr<const List>, std::shared_ptr<const Dict>, Namespace*, Loop, Callable>
      data_;
};

// A string of the template's own.
inline Value literal(std::string_view text) { return MarkedText(std::string(text)); }

}  // namespace baleen::jinja
