#include "backend/host/exchange.h"

#include "backend/cpu/operations.h"

namespace baleen::cpu {
namespace {

class VectorMachine final : public host::Machine {
 public:
  explicit VectorMachine(const Context& context) : context_(context) {}

  void for_each(int count, int elements, const std::function<void(int)>& task) const override {
    context_.pool.for_each_row(count, elements, task);
  }

  uint64_t checksum(const std::byte* record, int bytes) const override {
    return context_.kernels.checksum(reinterpret_cast<const uint32_t*>(record), bytes / 4);
  }

  void combine(std::span<const host::Term> terms, const void* shared, int cols, void* out) const override {
    CombineTerm typed[kMaxPicks];
    for (size_t i = 0; i < terms.size(); ++i)
      typed[i] = {static_cast<const uint16_t*>(terms[i].values), terms[i].weight, terms[i].ends_group};
    context_.kernels.combine({typed, terms.size()}, static_cast<const uint16_t*>(shared), cols,
                             static_cast<uint16_t*>(out));
  }

  void sum(std::span<const void* const> rows, DType dtype, int cols, void* out) const override {
    (dtype == DType::kF32 ? context_.kernels.sum_f32 : context_.kernels.sum_bf16)(rows, cols, out);
  }

 private:
  const Context& context_;
};

}  // namespace

void exchange(const Context& context, const ExchangeOp& op) { host::exchange(VectorMachine(context), op); }

}  // namespace baleen::cpu
