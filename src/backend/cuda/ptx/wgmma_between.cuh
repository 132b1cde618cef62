#pragma once

// Some widths between those of wgmma.cuh, with A in registers. They are apart because their header is large.

#include "backend/cuda/ptx/wgmma.cuh"
// It needs the header above.
#include <cute/arch/mma_sm90_gmma_ext.hpp>

namespace baleen::cuda {

#define BALEEN_WGMMA(N)                                                                 \
  template <>                                                                           \
  struct Wgmma<N> {                                                                     \
    template <gmma::Major kB>                                                           \
    using Bf16FromRegisters = gmma::MMA_64x##N##x16_F32BF16BF16_RS<gmma::Major::K, kB>; \
  }
BALEEN_WGMMA(24);
BALEEN_WGMMA(40);
BALEEN_WGMMA(48);
#undef BALEEN_WGMMA

}  // namespace baleen::cuda
