#pragma once

#include <memory>
#include <span>
#include <vector>

#include "backend/cpu/context.h"
#include "backend/cpu/strips.h"
#include "ops/backend.h"

namespace baleen::cpu {

struct MatrixWeights : PackedMatrix {
  Buffer memory;
  StripMatrix matrix;
};

struct MlpWeights : PackedMlps {
  struct One {
    StripMatrix gate_up;  // each strip is 32 rows of the gate and the same 32 of up
    StripMatrix down;
    float* gate_up_bias = nullptr;  // in the order of the rows
    float* down_bias = nullptr;
  };
  Buffer memory;
  std::vector<One> each;

  std::vector<std::span<std::byte>> parts_of(int index) const override;
};

struct LatentWeights : PackedLatent {
  Buffer memory;
  StripMatrix up;         // kv_b_proj
  StripMatrix absorbing;  // [heads * 512, 128]: each head's key rows again, transposed
};

std::unique_ptr<PackedMatrix> pack_matrix(const Context& context, const WeightSource& source);
std::unique_ptr<PackedMlps> pack_mlps(const Context& context, std::span<const MlpSource> sources);
std::unique_ptr<PackedLatent> pack_latent(const Context& context, const LatentShape& shape,
                                          const WeightSource& up_projection);

size_t packed_bytes(const WeightShape& shape);
size_t packed_bytes(const MlpShape& shape);
size_t packed_bytes(const LatentShape& shape);

// Widens one row of a weight that has no scales.
void unpack_row(const StripMatrix& matrix, PanelOrder order, int row, float* out);

}  // namespace baleen::cpu
