#pragma once

// Plays steps of attention over one cache. A token's inputs depend only on its request and position, so that
// scripts which cut and batch the same tokens differently can be compared.

#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ops/backend.h"
#include "support/host_matrix.h"

namespace baleen::test {

// Each row has keys chosen at random.
struct SparseShape : LatentShape {
  int kept = 0;
};
// With sinks, and a window unless that is zero.
struct WindowedShape : GroupedShape {
  int window = 0;
};
// A token's entry also stands for the run that it ends.
struct PooledShape : CompressedShape {
  int window = 0;
  int ratio = 0;  // or zero, for the window alone
  int kept = 0;

  static int cache_width() { return kHeadSize; }
};

using AttentionShape = std::variant<LatentShape, GroupedShape, SparseShape, WindowedShape, PooledShape>;

std::string describe(const AttentionShape& shape);

// Consecutive tokens of one request within a step.
struct Piece {
  enum class Role { kPrompt, kGenerated, kPadding };

  Role role = Role::kPrompt;
  int request = 0;
  int first_position = 0;
  int rows = 1;
};

inline Piece prompt(int request, int first_position, int rows) {
  return {Piece::Role::kPrompt, request, first_position, rows};
}
inline Piece generated(int request, int first_position, int rows = 1) {
  return {Piece::Role::kGenerated, request, first_position, rows};
}
inline Piece padding(int rows) { return {.role = Piece::Role::kPadding, .rows = rows}; }

// What the cache is to take, exactly: the layer then rotates by nothing, and its norm changes no value.
struct Entries {
  // One row, exact in BF16. A grouped entry is all its keys and then all its values.
  std::function<HostMatrix(int request, int position, int width)> make;
  float size = 1.0F;  // a power of two: roughly that of the values, and the queries have its inverse
};

// Entries whose runs differ in scale, and that reach every FP8 code.
Entries varied_entries(float size = 1.0F);

struct AttentionScript {
  // Gives each request pages for its length, in shuffled order, and leaves some pages unused.
  AttentionScript(int tokens_per_page, const std::vector<int>& lengths);

  // Gives the outputs of all real tokens, ordered by request and then position. Padding must come out as
  // zero. The cache starts as NaN.
  HostMatrix play(Backend& backend, const AttentionShape& shape) const;

  // Plays `given` into an FP8 cache, and what that should make of them into a plain one. Gives the first
  // result, and fails the test unless the second has the same bits.
  HostMatrix check_fp8(Backend& backend, const AttentionShape& shape,
                       const Entries& given = varied_entries()) const;

  bool fp8 = false;
  std::optional<Entries> entries;  // or else random inputs, normalised and rotated
  int page_size = 0;
  int page_count = 0;
  std::vector<std::vector<PageId>> page_tables;
  std::vector<std::vector<Piece>> steps;  // in each, prompt pieces come last
  StepLimits spare;                       // added to the limits that the steps need
};

}  // namespace baleen::test
