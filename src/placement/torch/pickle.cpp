#include "placement/torch/pickle.h"

#include <bit>
#include <utility>

#include "placement/torch/cursor.h"

namespace baleen {
namespace {

using Value = Pickle::Value;
using Compound = Pickle::Compound;
using Element = Pickle::Element;

// Of protocols 2 to 5, under the names that Python's pickletools gives them.
enum Opcode : uint8_t {
  kMark = '(',
  kEmptyTuple = ')',
  kStop = '.',
  kBinFloat = 'G',
  kBinInt = 'J',
  kBinInt1 = 'K',
  kBinInt2 = 'M',
  kNone = 'N',
  kBinPersId = 'Q',
  kReduce = 'R',
  kBinUnicode = 'X',
  kEmptyList = ']',
  kAppend = 'a',
  kGlobal = 'c',
  kAppends = 'e',
  kBinGet = 'h',
  kLongBinGet = 'j',
  kBinPut = 'q',
  kLongBinPut = 'r',
  kSetItem = 's',
  kTuple = 't',
  kSetItems = 'u',
  kEmptyDict = '}',
  kProto = 0x80,
  kTuple1 = 0x85,
  kTuple2 = 0x86,
  kTuple3 = 0x87,
  kNewTrue = 0x88,
  kNewFalse = 0x89,
  kLong1 = 0x8A,
  kShortBinUnicode = 0x8C,
  kStackGlobal = 0x93,
  kMemoize = 0x94,
  kFrame = 0x95,
};

Value allowed(std::string_view module, std::string_view name) {
  constexpr std::pair<std::string_view, Element> kStorages[] = {
      {"LongStorage", {8, Element::kSigned}},    {"IntStorage", {4, Element::kSigned}},
      {"ShortStorage", {2, Element::kSigned}},   {"CharStorage", {1, Element::kSigned}},
      {"ByteStorage", {1, Element::kUnsigned}},  {"DoubleStorage", {8, Element::kReal}},
      {"FloatStorage", {4, Element::kReal}},     {"HalfStorage", {2, Element::kOther}},
      {"BFloat16Storage", {2, Element::kOther}}, {"BoolStorage", {1, Element::kOther}},
  };
  if (module == "collections" && name == "OrderedDict") return Pickle::Maker::kDictionary;
  if (module == "torch._utils" && name == "_rebuild_tensor_v2") return Pickle::Maker::kTensor;
  for (const auto& [storage, element] : kStorages) {
    if (module == "torch" && name == storage) return element;
  }
  fail(
      "its pickle asks for {:.80?} of {:.80?}; only tensors, numbers, strings, lists and dictionaries are "
      "read",
      name, module);
}

class Reader {
 public:
  explicit Reader(std::string_view bytes) : in_(bytes) {}

  Pickle read() && {
    for (size_t count = 0; count < Pickle::kMostOpcodes; ++count) {
      const auto opcode = static_cast<Opcode>(in_.number(1));
      if (opcode == kStop) {
        pickle_.root = pop();
        return std::move(pickle_);
      }
      apply(opcode);
    }
    fail("its pickle has more than the limit of {} opcodes", Pickle::kMostOpcodes);
  }

 private:
  void apply(Opcode opcode) {
    switch (opcode) {
        // clang-format off
      case kProto: in_.take(1); return;
      case kFrame: in_.take(8); return;
      case kMark: return marks_.push_back(stack_.size());
      case kNone: return push(std::monostate());
      case kNewTrue: return push(true);
      case kNewFalse: return push(false);
      case kBinInt1: return push(static_cast<int64_t>(in_.number(1)));
      case kBinInt2: return push(static_cast<int64_t>(in_.number(2)));
      case kBinInt: return push(in_.signed_number(4));
      case kLong1: return push(long_number(in_.number(1)));
      case kBinFloat: return push(std::bit_cast<double>(__builtin_bswap64(in_.number(8))));
      case kShortBinUnicode: return push(in_.take(in_.number(1)));
      case kBinUnicode: return push(in_.take(in_.number(4)));
      case kEmptyDict: return make(Compound::kDictionary, {});
      case kEmptyList: case kEmptyTuple: return make(Compound::kList, {});
      case kTuple1: case kTuple2: case kTuple3: return make(Compound::kList, pop(opcode - kTuple1 + 1));
      case kTuple: return make(Compound::kList, pop_marked());
      case kAppend: return extend(Compound::kList, pop(1));
      case kAppends: return extend(Compound::kList, pop_marked());
      case kSetItem: return extend(Compound::kDictionary, pop(2));
      case kSetItems: return extend(Compound::kDictionary, pop_marked());
      case kMemoize: return remember(memo_.size());
      case kBinPut: return remember(in_.number(1));
      case kLongBinPut: return remember(in_.number(4));
      case kBinGet: return recall(in_.number(1));
      case kLongBinGet: return recall(in_.number(4));
      case kBinPersId: return push(retagged(pop(), Compound::kStorage));
      case kReduce: return reduce();
      // clang-format on
      case kGlobal: {
        const std::string_view module = in_.line();
        return push(allowed(module, in_.line()));
      }
      case kStackGlobal: {
        const std::vector<Value> names = pop(2);
        return push(allowed(Pickle::as<std::string_view>(names[0]), Pickle::as<std::string_view>(names[1])));
      }
      default:
        fail("its pickle has opcode {:#04x}, which plain data does not need", static_cast<int>(opcode));
    }
  }

  void push(Value value) { stack_.push_back(value); }
  Value top() const {
    if (stack_.empty()) Pickle::malformed();
    return stack_.back();
  }
  Value pop() { return pop(1).front(); }
  std::vector<Value> pop(size_t count) {
    if (count > stack_.size()) Pickle::malformed();
    std::vector<Value> values(stack_.end() - static_cast<ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return values;
  }
  std::vector<Value> pop_marked() {
    if (marks_.empty() || marks_.back() > stack_.size()) Pickle::malformed();
    const size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return pop(count);
  }

  int64_t long_number(size_t bytes) {
    require(bytes <= 8, "its pickle has a number of more than 64 bits");
    return in_.signed_number(bytes);
  }

  void make(Compound::Kind kind, std::vector<Value> items) {
    push(Compound{kind, static_cast<uint32_t>(pickle_.items.size())});
    pickle_.items.push_back(std::move(items));
  }
  void extend(Compound::Kind kind, const std::vector<Value>& more) {
    const auto compound = Pickle::as<Compound>(top());
    if (compound.kind != kind || (kind == Compound::kDictionary && more.size() % 2 != 0)) Pickle::malformed();
    std::vector<Value>& items = pickle_.items[compound.index];
    items.insert(items.end(), more.begin(), more.end());
  }
  static Compound retagged(const Value& tuple, Compound::Kind kind) {
    const auto compound = Pickle::as<Compound>(tuple);
    if (compound.kind != Compound::kList) Pickle::malformed();
    return {kind, compound.index};
  }
  void reduce() {
    const Value arguments = pop();
    if (Pickle::as<Pickle::Maker>(pop()) == Pickle::Maker::kTensor)
      return push(retagged(arguments, Compound::kTensor));
    if (!pickle_.items_of(arguments, Compound::kList).empty()) Pickle::malformed();
    make(Compound::kDictionary, {});
  }

  // Python numbers what it remembers in order.
  void remember(uint64_t number) {
    if (number != memo_.size()) Pickle::malformed();
    memo_.push_back(top());
  }
  void recall(uint64_t number) {
    if (number >= memo_.size()) Pickle::malformed();
    push(memo_[number]);
  }

  Cursor in_;
  Pickle pickle_;
  std::vector<Value> stack_;
  std::vector<size_t> marks_;
  std::vector<Value> memo_;
};

}  // namespace

void Pickle::malformed() { fail("its pickle is not one that torch.save would write"); }

const std::vector<Value>& Pickle::items_of(const Value& value, Compound::Kind kind) const {
  const auto compound = as<Compound>(value);
  if (compound.kind != kind) malformed();
  return items[compound.index];
}

Pickle read_pickle(std::string_view bytes) { return Reader(bytes).read(); }

}  // namespace baleen
