#include "backend/host/exchange.h"

#include <cmath>
#include <cstring>
#include <utility>

#include "backend/reference/operations.h"
#include "core/error.h"
#include "ops/wire.h"

namespace baleen::reference {
namespace {

float at(const void* row, int col) { return static_cast<const float*>(row)[col]; }

struct ScalarMachine final : host::Machine {
  void for_each(int count, int /*elements*/, const std::function<void(int)>& task) const override {
    for (int i = 0; i < count; ++i) task(i);
  }

  uint64_t checksum(const std::byte* record, int bytes) const override {
    uint64_t total = 0;
    for (int i = 2; i < bytes / 4; ++i) {
      uint32_t word = 0;
      std::memcpy(&word, record + sizeof(word) * i, sizeof(word));
      total += checksum_term(word, i);
    }
    return total;
  }

  void combine(std::span<const host::Term> terms, const void* shared, int cols, void* out) const override {
    for (int c = 0; c < cols; ++c) {
      float total = 0;
      float partial = 0;
      for (const host::Term& term : terms) {
        partial = std::fma(term.weight, at(term.values, c), partial);
        if (term.ends_group) total += std::exchange(partial, 0.0F);
      }
      static_cast<float*>(out)[c] = shared != nullptr ? total + at(shared, c) : total;
    }
  }

  void sum(std::span<const void* const> rows, DType dtype, int cols, void* out) const override {
    require(dtype == DType::kF32, "the reference cannot sum rows of {}", name_of(dtype));
    for (int c = 0; c < cols; ++c) {
      float total = at(rows[0], c);
      for (const void* row : rows.subspan(1)) total += at(row, c);
      static_cast<float*>(out)[c] = total;
    }
  }
};

}  // namespace

void exchange(const ExchangeOp& op) { host::exchange(ScalarMachine(), op); }

}  // namespace baleen::reference
