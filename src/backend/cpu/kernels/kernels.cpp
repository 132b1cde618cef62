#include "backend/cpu/kernels/kernels.h"

// Each further target would add to the build time and little to the speed. The kernels keep vectors in
// arrays, which rules out those whose size is not known when compiling.
#define HWY_DISABLED_TARGETS                                                                    \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_AVX3_SPR | HWY_AVX10_2 | HWY_NEON | HWY_NEON_BF16 | \
   HWY_ALL_SVE | HWY_RVV)
#define HWY_WANT_AVX3_ZEN4 1

// This file includes itself once for each target, and with it the -inl.h headers.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/kernels/kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/kernels/attention-inl.h"
#include "backend/cpu/kernels/ceilings-inl.h"
#include "backend/cpu/kernels/direct_attention-inl.h"
#include "backend/cpu/kernels/gating-inl.h"
#include "backend/cpu/kernels/latent_attention-inl.h"
#include "backend/cpu/kernels/logits-inl.h"
#include "backend/cpu/kernels/rows-inl.h"
#include "backend/cpu/kernels/tile-inl.h"

namespace baleen::cpu::HWY_NAMESPACE {

constexpr Kernels kKernels{
    .name = HWY_TARGET == HWY_AVX3_ZEN4 ? "avx512bf16"
            : HWY_TARGET == HWY_AVX3    ? "avx512"
            : HWY_TARGET == HWY_AVX2    ? "avx2"
            : HWY_TARGET == HWY_SSE2    ? "sse2"
                                        : "portable",
    .panels = {kPanelRows, kDot, kWordLookup},
    .multiply = multiply,
    .activate = activate,
    .quantize_int8 = quantize_int8,
    .narrow = narrow_row,
    .add = add_row,
    .norm_f32 = norm_row<float>,
    .norm_bf16 = norm_row<uint16_t>,
    .combine = combine_row,
    .checksum = checksum_record,
    .sum_f32 = sum_rows<float>,
    .sum_bf16 = sum_rows<uint16_t>,
    .rotate_adjacent = rotate_adjacent,
    .rotate_halves = rotate_halves,
    .widen_entry = widen_entry,
    .attend = attend,
    .attend_directly = attend_directly,
    .attend_latents = attend_latents,
    .index_keys = index_keys,
    .merge = merge,
    .scale_logits = scale_logits,
    .largest = largest_of,
    .penalize = penalize,
    .exponentiate = exponentiate,
    .find_at_least = find_at_least,
    .count_at_least = count_at_least,
    .read_memory = read_memory,
    .multiply_registers = multiply_registers,
};

}  // namespace baleen::cpu::HWY_NAMESPACE

#if HWY_ONCE
namespace baleen::cpu {

#if HWY_TARGETS & HWY_AVX3_ZEN4
// Both targets keep int8 weights in the same order and sum them exactly, so this changes no bits.
constexpr Kernels kAvx3WithByteDot = [] {
  Kernels kernels = N_AVX3::kKernels;
  kernels.multiply = [](const Tile& tile, TileWorkspace& workspace) {
    (tile.weight.shape.dtype == DType::kInt8 ? N_AVX3_ZEN4::kKernels : N_AVX3::kKernels)
        .multiply(tile, workspace);
  };
  return kernels;
}();
#endif

std::vector<const Kernels*> supported_kernels() {
  const int64_t supported = hwy::SupportedTargets();
  std::vector<const Kernels*> kernels;
#define BALEEN_OFFER(target, space) \
  if ((supported & (target)) != 0 && (target) != HWY_STATIC_TARGET) kernels.push_back(&space::kKernels);
  HWY_VISIT_AVX3_ZEN4(BALEEN_OFFER)
  HWY_VISIT_AVX3(BALEEN_OFFER)
#if HWY_TARGETS & HWY_AVX3_ZEN4
  // Highway finds that target only on AMD's processors. Intel's have its instructions too, but their BF16 dot
  // product does half the work of their F32 multiply-add in the same time, so there it comes second.
  if ((supported & (HWY_AVX3_SPR | HWY_AVX3_ZEN4)) == HWY_AVX3_SPR) {
    std::ranges::replace(kernels, &N_AVX3::kKernels, &kAvx3WithByteDot);
    kernels.push_back(&N_AVX3_ZEN4::kKernels);
  }
#endif
  HWY_VISIT_AVX2(BALEEN_OFFER)
#undef BALEEN_OFFER
  kernels.push_back(&HWY_STATIC_DISPATCH(kKernels));
  return kernels;
}

}  // namespace baleen::cpu
#endif
