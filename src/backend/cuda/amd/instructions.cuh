#pragma once

// All that the kernels take from clang and from gfx942 itself. tests/emulated has its own version of this
// header, and so runs every other line of them on the host.

#include <cstdint>

#include "backend/cuda/amd/api.h"

#define __host__ __attribute__((host))
#define __device__ __attribute__((device))
#define __global__ __attribute__((global))
#define __shared__ __attribute__((shared))
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(threads, ...) __attribute__((amdgpu_flat_work_group_size(1, threads)))

extern "C" {
__device__ __attribute__((const)) size_t __ockl_get_local_size(unsigned axis);
__device__ __attribute__((const)) size_t __ockl_get_num_groups(unsigned axis);
__device__ __attribute__((const)) float __ocml_log1p_f32(float);
__device__ __attribute__((const)) float __ocml_tanh_f32(float);
__device__ __attribute__((const)) float __ocml_sinpi_f32(float);
__device__ __attribute__((const)) float __ocml_cospi_f32(float);
}

__device__ __forceinline__ float fabsf(float x) { return __builtin_fabsf(x); }
__device__ __forceinline__ float fmaxf(float x, float y) { return __builtin_fmaxf(x, y); }
__device__ __forceinline__ float fminf(float x, float y) { return __builtin_fminf(x, y); }
__device__ __forceinline__ float fmaf(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
__device__ __forceinline__ float sqrtf(float x) { return __builtin_sqrtf(x); }
__device__ __forceinline__ float expf(float x) { return __builtin_expf(x); }
__device__ __forceinline__ float logf(float x) { return __builtin_logf(x); }
__device__ __forceinline__ float log1pf(float x) { return __ocml_log1p_f32(x); }
__device__ __forceinline__ float tanhf(float x) { return __ocml_tanh_f32(x); }
__device__ __forceinline__ float ceilf(float x) { return __builtin_ceilf(x); }
__device__ __forceinline__ float rintf(float x) { return __builtin_rintf(x); }
__device__ __forceinline__ double rint(double x) { return __builtin_rint(x); }

namespace baleen::cuda::amd {

__device__ __forceinline__ dim3 thread_index() {
  return {__builtin_amdgcn_workitem_id_x(), __builtin_amdgcn_workitem_id_y(),
          __builtin_amdgcn_workitem_id_z()};
}
__device__ __forceinline__ dim3 block_index() {
  return {__builtin_amdgcn_workgroup_id_x(), __builtin_amdgcn_workgroup_id_y(),
          __builtin_amdgcn_workgroup_id_z()};
}
__device__ __forceinline__ dim3 block_size() {
  return dim3(__ockl_get_local_size(0), __ockl_get_local_size(1), __ockl_get_local_size(2));
}
__device__ __forceinline__ dim3 grid_size() {
  return dim3(__ockl_get_num_groups(0), __ockl_get_num_groups(1), __ockl_get_num_groups(2));
}
__device__ __forceinline__ int lane() {
  return __builtin_amdgcn_mbcnt_hi(~0U, __builtin_amdgcn_mbcnt_lo(~0U, 0));
}

// `lanes` are those of the wavefront that make the call together, which the hardware need not be told.
__device__ __forceinline__ uint32_t read_lane(uint64_t /*lanes*/, uint32_t value, int from) {
  return __builtin_amdgcn_ds_bpermute(4 * from, value);
}
__device__ __forceinline__ uint64_t ballot(uint64_t lanes, bool vote) {
  return __builtin_amdgcn_ballot_w64(vote) & lanes;
}
__device__ __forceinline__ void meet_lanes(uint64_t /*lanes*/) {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}
__device__ __forceinline__ void meet_block() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

// Atomic among this GPU's threads.
template <class T>
__device__ __forceinline__ T fetch_add(T* at, T value) {
  return __scoped_atomic_fetch_add(at, value, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE);
}
template <class T>
__device__ __forceinline__ T compare_exchange(T* at, T expected, T value) {
  __scoped_atomic_compare_exchange_n(at, &expected, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED,
                                     __MEMORY_SCOPE_DEVICE);
  return expected;
}

// Of a clock that runs at kClockKhz.
__device__ __forceinline__ int64_t ticks() { return __builtin_amdgcn_s_memrealtime(); }

// To about the last place, and without subnormals.
__device__ __forceinline__ float exp2(float x) { return __builtin_amdgcn_exp2f(x); }
__device__ __forceinline__ float log2(float x) { return __builtin_amdgcn_logf(x); }
__device__ __forceinline__ float reciprocal(float x) { return __builtin_amdgcn_rcpf(x); }
__device__ __forceinline__ float sin_pi(float x) { return __ocml_sinpi_f32(x); }
__device__ __forceinline__ float cos_pi(float x) { return __ocml_cospi_f32(x); }

__device__ __forceinline__ float from_f16(uint16_t bits) { return __builtin_bit_cast(_Float16, bits); }
template <int kByte>
__device__ __forceinline__ float from_fnuz(uint32_t codes) {
  return __builtin_amdgcn_cvt_f32_fp8(codes, kByte);
}

template <class T>
using Four = T __attribute__((ext_vector_type(4)));

// d += a * b, by the whole wavefront.
#define BALEEN_MFMA(name, instruction, Sum, Operand)                                                   \
  __device__ __forceinline__ void name(Sum(&d)[4], uint64_t a, uint64_t b) {                           \
    const Four<Sum> sums = instruction(__builtin_bit_cast(Operand, a), __builtin_bit_cast(Operand, b), \
                                       Four<Sum>{d[0], d[1], d[2], d[3]}, 0, 0, 0);                    \
    d[0] = sums.x, d[1] = sums.y, d[2] = sums.z, d[3] = sums.w;                                        \
  }
BALEEN_MFMA(mfma_16x16x16_bf16, __builtin_amdgcn_mfma_f32_16x16x16bf16_1k, float, Four<short>)
BALEEN_MFMA(mfma_16x16x32_fp8, __builtin_amdgcn_mfma_f32_16x16x32_fp8_fp8, float, long)
BALEEN_MFMA(mfma_16x16x32_int8, __builtin_amdgcn_mfma_i32_16x16x32_i8, int, long)
#undef BALEEN_MFMA

}  // namespace baleen::cuda::amd
