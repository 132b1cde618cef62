#pragma once

// The operations between ranks, for back ends whose device memory is the host's own. The protocol and its
// checks are here. The arithmetic is the back end's, so that sums have the bits of its `combine`.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include "ops/stream.h"

namespace baleen::host {

// One step of the sum that CombineArgs defines.
struct Term {
  const void* values = nullptr;  // a row of activations
  float weight = 1.0F;
  bool ends_group = true;
};

class Machine {
 public:
  virtual ~Machine() = default;

  // Calls task(i) for each i below `count`, on several threads if tasks of this many elements are worth it.
  virtual void for_each(int count, int elements, const std::function<void(int)>& task) const = 0;

  // What the seal of this record should say.
  virtual uint64_t checksum(const std::byte* record, int bytes) const = 0;
  // At most kMaxPicks terms, of a multiple of 32 columns. `shared` may be null, or `out` itself.
  virtual void combine(std::span<const Term> terms, const void* shared, int cols, void* out) const = 0;
  // Adds rows of any width in F32, in order from the first, and rounds once. One of them may be `out`.
  virtual void sum(std::span<const void* const> rows, DType dtype, int cols, void* out) const = 0;
};

// Finished on return. An await sleeps.
void exchange(const Machine& machine, const ExchangeOp& op);

}  // namespace baleen::host
