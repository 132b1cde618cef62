#pragma once

// A pickle, read as data. Nothing is imported or called: the few names that torch.save uses for tensors and
// dictionaries are recognised, and any other is refused.

#include <cstdint>
#include <string_view>
#include <variant>
#include <vector>

namespace baleen {

struct Pickle {
  static constexpr size_t kMostOpcodes = size_t{1} << 24;

  struct Element {
    uint8_t bytes;
    enum Kind : uint8_t { kSigned, kUnsigned, kReal, kOther } kind;
  };
  enum class Maker : uint8_t { kDictionary, kTensor };
  // A dictionary's items are keys and values in turn. Those of a storage are what PyTorch names it by, and
  // those of a tensor the arguments that it would rebuild it from.
  struct Compound {
    enum Kind : uint8_t { kList, kDictionary, kStorage, kTensor } kind;
    uint32_t index;
  };
  using Value =
      std::variant<std::monostate, bool, int64_t, double, std::string_view, Element, Maker, Compound>;

  Value root;
  // By Compound::index. They may be shared, and may hold themselves.
  std::vector<std::vector<Value>> items;

  // These throw Error for a value of another kind.
  const std::vector<Value>& items_of(const Value& value, Compound::Kind kind) const;
  template <class T>
  static T as(const Value& value) {
    if (!std::holds_alternative<T>(value)) malformed();
    return std::get<T>(value);
  }
  [[noreturn]] static void malformed();
};

// Strings are views of `bytes`. Throws Error.
Pickle read_pickle(std::string_view bytes);

}  // namespace baleen
