// The shared suite checks the tiles that its sizes happen to get, with this GPU's shared memory. This asks
// for every tile, with every number of stages that some GPU has room for.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "backend/cuda/portable/product.h"
#include "backend/cuda/rows/rows.h"
#include "backend/cuda/target/stages.h"
#include "support/backends.h"
#include "support/compare.h"
#include "support/random.h"
#include "support/workbench.h"

namespace baleen::test {
namespace {

using cuda::portable::Tile;

class PortableTiles : public BackendTest {
 protected:
  // Enough to go round the longest ring.
  static constexpr int kInputs = 4384;
  // The last wide tile has every number of fragments in one of these.
  static constexpr int kRows[] = {256, 200, 170, 129};

  void check(const cuda::TiledWeights& weights, bool fp8_rows) {
    Workbench bench(backend());
    Operand input = bench.input_operand(random_activations(kRows[0], kInputs, 1), fp8_rows);
    Arena arena(bench.scratch(cuda::linear_scratch_bytes(weights.shape, kRows[0])).data());
    bench.finish();
    cuda::Queue queue(0);
    if (const Operand codes = cuda::carve_linear(arena, weights.shape, kRows[0]); codes.quantized()) {
      cuda::quantize_to_int8(queue, {.values = input.values, .out = codes}, kRows[0]);
      input = codes;
    }
    const auto run = [&](Tile tile, int rows, size_t shared_bytes) {
      Workbench outputs(backend());
      auto product = cuda::portable::product_of(
          weights, input,
          outputs.output(rows, weights.shape.rows, weights.gated ? DType::kBf16 : DType::kF32));
      outputs.finish();
      product.tile = tile;
      product.tile_rows = rows_of(tile);
      product.tile_count = ceil_div(rows, product.tile_rows);
      product.likely_tiles = ceil_div(product.tile_count, 2);  // so blocks take a second
      multiply(queue, product, std::min(shared_bytes, queue.shared_bytes()));
      queue.wait();
      return outputs.read(product.out);
    };

    const HostMatrix expected = run(Tile::kThin, kRows[0], 0);
    ASSERT_TRUE(std::ranges::all_of(expected.values, [](float value) { return std::isfinite(value); }));
    const size_t rooms[] = {0, cuda::kLeastSharedBytes, 163 * 1024, cuda::kMaxSharedBytes};
    for (const Tile tile : {Tile::kThin, Tile::kNarrow, Tile::kSquare, Tile::kWide}) {
      for (int i = 0; i < 4; ++i) {
        EXPECT_TRUE(same_bits(run(tile, kRows[i], rooms[i]), expected.slice_rows(0, kRows[i])))
            << "tile " << static_cast<int>(tile) << ", " << kRows[i] << " rows, " << rooms[i] << " bytes";
      }
    }
  }
};

TEST_P(PortableTiles, AllGiveTheSameBits) {
  using enum DType;
  for (const DType dtype : {kBf16, kFp8, kInt8, kInt4, kMxfp4, kF16, kF32}) {
    SCOPED_TRACE(name_of(dtype));
    const auto plain = backend().pack_matrix(random_weight({dtype, 259, kInputs}, 2));
    const auto gated = backend().pack_mlps(random_mlps({dtype, 1, kInputs, 160}, 3));
    for (int fp8_rows = 0; fp8_rows <= (dtype == kFp8); ++fp8_rows) {
      check(static_cast<const cuda::DeviceMatrix&>(*plain).weights, fp8_rows);
      check(static_cast<const cuda::DeviceMlps&>(*gated).gate_up, fp8_rows);
    }
  }
}

BALEEN_ON_BACKENDS(PortableTiles, std::vector<std::string>{"cuda"});

}  // namespace
}  // namespace baleen::test
