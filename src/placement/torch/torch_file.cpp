// A file of torch.save is a zip, with a pickle in data.pkl and each tensor's storage in data/KEY. The device
// that a storage is tagged with makes no difference to its bytes.

#include <algorithm>
#include <bit>

#include "core/units.h"
#include "placement/contents.h"
#include "placement/torch/cursor.h"
#include "placement/torch/pickle.h"
#include "placement/torch/zip.h"

namespace baleen {
namespace {

using Value = Pickle::Value;
using Compound = Pickle::Compound;
using Element = Pickle::Element;

// Sizes and strides within this cannot overflow an offset.
constexpr int64_t kLargest = kGiB;

struct Tensor {
  Element element;
  std::string_view storage;
  std::vector<uint64_t> sizes;
  std::vector<uint64_t> strides;
};

class Walk {
 public:
  Walk(std::string_view bytes, Contents& contents)
      : contents_(contents),
        members_(read_zip(bytes)),
        pickle_(read_pickle(member("data.pkl"))),
        visits_left_(4 * kMiB + 2 * bytes.size()) {}

  void run() {
    require(!members_.contains("byteorder") || member("byteorder") == "little",
            "its tensors are not little-endian");
    visit(pickle_.root);
  }

 private:
  std::string_view member(std::string_view name) const {
    const auto found = members_.find(name);
    require(found != members_.end(), "it is a zip, but has no {:.80?}, so it is not from torch.save", name);
    return found->second;
  }

  // Shared lists and strides of zero let a small file stand for any number of values.
  void count_visit() {
    require(visits_left_-- > 0, "it repeats its values more often than a file of its size may");
  }

  void visit(const Value& value) {
    count_visit();
    if (!contents_.wanted()) return;
    if (const auto* integer = std::get_if<int64_t>(&value)) return contents_.integer(*integer);
    if (const auto* real = std::get_if<double>(&value)) return contents_.real(*real);
    if (std::holds_alternative<std::string_view>(value)) return contents_.other("a string");
    if (std::holds_alternative<std::monostate>(value)) return contents_.other("None");
    if (std::holds_alternative<bool>(value)) return contents_.other("a truth value");
    const auto compound = Pickle::as<Compound>(value);
    const std::vector<Value>& items = pickle_.items[compound.index];
    if (compound.kind == Compound::kTensor) return visit_tensor(items);
    if (compound.kind == Compound::kDictionary) {
      contents_.open_object();
      for (size_t i = 0; i < items.size(); i += 2) {
        const auto* key = std::get_if<std::string_view>(&items[i]);
        contents_.key(key != nullptr ? *key : "");
        visit(items[i + 1]);
      }
    } else {
      contents_.open_list();
      for (const Value& item : pickle_.items_of(value, Compound::kList)) visit(item);
    }
    contents_.close();
  }

  static uint64_t extent(const Value& value) {
    const auto number = Pickle::as<int64_t>(value);
    if (number < 0 || number > kLargest) Pickle::malformed();
    return number;
  }
  std::vector<uint64_t> extents(const Value& tuple) const {
    const std::vector<Value>& values = pickle_.items_of(tuple, Compound::kList);
    require(values.size() <= 3, "the tensor has {} axes", values.size());
    std::vector<uint64_t> numbers(values.size());
    std::ranges::transform(values, numbers.begin(), extent);
    return numbers;
  }

  // (("storage", type, key, device, elements), offset, sizes, strides, requires_grad, hooks). A seventh
  // argument would say that the values are to be negated.
  void visit_tensor(const std::vector<Value>& arguments) {
    if (arguments.size() != 6) Pickle::malformed();
    const std::vector<Value>& storage = pickle_.items_of(arguments[0], Compound::kStorage);
    if (storage.size() != 5) Pickle::malformed();
    const Tensor tensor{Pickle::as<Element>(storage[1]),
                        member(fmt::format("data/{:.80}", Pickle::as<std::string_view>(storage[2]))),
                        extents(arguments[2]), extents(arguments[3])};
    if (tensor.sizes.size() != tensor.strides.size()) Pickle::malformed();
    require(tensor.element.kind != Element::kOther,
            "the tensor should hold integers, or 32- or 64-bit floats");
    visit_axis(tensor, 0, extent(arguments[1]));
  }

  void visit_axis(const Tensor& tensor, size_t axis, uint64_t offset) {
    count_visit();
    if (axis == tensor.sizes.size()) return visit_element(tensor, offset);
    contents_.open_list();
    for (uint64_t i = 0; i < tensor.sizes[axis]; ++i)
      visit_axis(tensor, axis + 1, offset + i * tensor.strides[axis]);
    contents_.close();
  }

  void visit_element(const Tensor& tensor, uint64_t offset) {
    const auto [bytes, kind] = tensor.element;
    Cursor in(tensor.storage);
    in.take(offset * bytes);
    if (kind == Element::kSigned) return contents_.integer(in.signed_number(bytes));
    const uint64_t bits = in.number(bytes);
    if (kind == Element::kUnsigned) return contents_.integer(static_cast<int64_t>(bits));
    contents_.real(bytes == 8 ? std::bit_cast<double>(bits)
                              : std::bit_cast<float>(static_cast<uint32_t>(bits)));
  }

  Contents& contents_;
  ZipMembers members_;
  Pickle pickle_;
  uint64_t visits_left_;
};

}  // namespace

void read_torch(std::string_view bytes, Contents& contents) { Walk(bytes, contents).run(); }

}  // namespace baleen
