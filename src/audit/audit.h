#pragma once

// Compares each operation of one back end with another's, on the same seeded inputs. It is how kernels prove
// themselves on a GPU that they have never run on. The operations between ranks have exchange/probe.h.

#include <cstdint>
#include <string>
#include <vector>

#include "ops/backend.h"

namespace baleen {

// How far two results are apart, in units of the trusted one's root mean square. Infinite where only one has
// a number.
struct Distance {
  double worst = 0;    // of one value, whose own size is added to the unit
  double overall = 0;  // the root mean square
};

struct Finding {
  std::string operation;  // as Stream names it
  std::string inputs;
  Distance distance;  // of the output that is nearest to its limit, or furthest past it
  Distance limit;
  std::string failure;  // what was thrown, if the call did not end

  bool passed() const {
    return failure.empty() && distance.worst <= limit.worst && distance.overall <= limit.overall;
  }
};

struct Audit {
  enum class Length : uint8_t {
    kShort,  // every operation, format and tile once
    kLong,   // again with other inputs and at larger sizes, and the same bits across batches
  };

  DeviceTraits tested;
  DeviceTraits trusted;
  std::vector<Finding> findings;
  double seconds = 0;
  std::string build;  // for the report

  bool passed() const;
};

// It stops at the first call that throws, as a GPU may not outlive that.
Audit run_audit(Backend& tested, Backend& trusted, Audit::Length length);

// Whether the project's tests have run on this device.
bool has_been_tested(const DeviceTraits& device);

// Throws Error, naming the operations that differ.
void require_passed(const Audit& audit);

std::string to_table(const Audit& audit);
std::string to_json(const Audit& audit);

}  // namespace baleen
