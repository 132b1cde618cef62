#include "backend/cuda/amd/instructions.cuh"

#include <chrono>
#include <cstdlib>

#include "backend/cuda/amd/clock.h"
#include "emulated/machine.h"

namespace baleen::cuda::amd {
namespace {

using namespace emulated;

template <class T>
T& result_of(const Share* share) {
  return *static_cast<T*>(share->result);
}

// `decode` takes an element in its low bits.
template <class Sum, int kBits, auto decode>
void multiply(const Shares& shares) {
  constexpr int kEach = 64 / kBits;
  constexpr int kDepth = 4 * kEach;
  using Wide = std::conditional_t<std::is_integral_v<Sum>, int, double>;
  for (const Share* share : shares) {
    if (share == nullptr) std::abort();  // the instruction needs every lane
  }
  Wide a[16][kDepth];
  Wide b[kDepth][16];
  for (int row = 0; row < 16; ++row) {
    for (int k = 0; k < kDepth; ++k) {
      const auto [lane, element] = test::mfma::operand(row, k, kEach);
      a[row][k] = decode(shares[lane]->a >> kBits * element);
      b[k][row] = decode(shares[lane]->b >> kBits * element);
    }
  }
  for (int i = 0; i < 16; ++i) {
    Wide sums[16] = {};
    for (int k = 0; k < kDepth; ++k) {
      for (int j = 0; j < 16; ++j) sums[j] += a[i][k] * b[k][j];
    }
    for (int j = 0; j < 16; ++j) {
      const auto [lane, element] = test::mfma::result(i, j);
      Sum& sum = result_of<Sum[4]>(shares[lane])[element];
      sum = static_cast<Sum>(sum + sums[j]);
    }
  }
}

float fnuz_value(uint8_t code) {
  static const auto kValues = [] {
    std::array<float, 256> values;
    for (int i = 0; i < 256; ++i) values[i] = test::mfma::from_fnuz(i);
    return values;
  }();
  return kValues[code];
}
int int8_value(uint8_t code) { return static_cast<int8_t>(code); }

}  // namespace

dim3 thread_index() { return position().thread; }
dim3 block_index() { return position().block; }
dim3 block_size() { return position().block_size; }
dim3 grid_size() { return position().grid_size; }
int lane() { return position().lane; }

// A lane that takes no part reads as zero.
uint32_t read_lane(uint64_t lanes, uint32_t value, int from) {
  join_lanes(lanes, {value, static_cast<uint64_t>(from), &value}, [](const Shares& shares) {
    for (const Share* share : shares) {
      if (share == nullptr) continue;
      const Share* source = shares[share->b % kLanes];
      result_of<uint32_t>(share) = source != nullptr ? source->a : 0;
    }
  });
  return value;
}

uint64_t ballot(uint64_t lanes, bool vote) {
  uint64_t result = 0;
  join_lanes(lanes, {uint64_t{vote} << lane(), 0, &result}, [](const Shares& shares) {
    uint64_t votes = 0;
    for (const Share* share : shares) votes |= share != nullptr ? share->a : 0;
    for (const Share* share : shares) {
      if (share != nullptr) result_of<uint64_t>(share) = votes;
    }
  });
  return result;
}

void meet_block() { join_block(); }

int64_t ticks() {
  return std::chrono::steady_clock::now().time_since_epoch() /
         std::chrono::nanoseconds(1'000'000 / kClockKhz);
}

void mfma_16x16x16_bf16(float (&d)[4], uint64_t a, uint64_t b) {
  join_lanes(~uint64_t{0}, {a, b, d}, multiply<float, 16, from_bf16>);
}
void mfma_16x16x32_fp8(float (&d)[4], uint64_t a, uint64_t b) {
  join_lanes(~uint64_t{0}, {a, b, d}, multiply<float, 8, fnuz_value>);
}
void mfma_16x16x32_int8(int (&d)[4], uint64_t a, uint64_t b) {
  join_lanes(~uint64_t{0}, {a, b, d}, multiply<int, 8, int8_value>);
}

}  // namespace baleen::cuda::amd
