#pragma once

// Memory that another GPU, the host or another stream writes while this GPU runs. None of these loads is
// served from L1 or through the read-only path.

#include <cstdint>

#include "backend/cuda/ptx/copy.cuh"
#include "backend/cuda/ptx/generation.cuh"

namespace baleen::cuda {

__device__ __forceinline__ uint4 load_fresh(const uint4* from,
                                            [[maybe_unused]] Reuse reuse = Reuse::kNormal) {
  uint4 bits;
#ifdef BALEEN_AMPERE
  asm volatile("ld.relaxed.sys.global.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(bits.x), "=r"(bits.y), "=r"(bits.z), "=r"(bits.w)
               : "l"(from));
#else
  asm volatile("ld.relaxed.sys.global.L2::cache_hint.v4.u32 {%0, %1, %2, %3}, [%4], %5;"
               : "=r"(bits.x), "=r"(bits.y), "=r"(bits.z), "=r"(bits.w)
               : "l"(from), "l"(static_cast<uint64_t>(reuse)));
#endif
  return bits;
}
__device__ __forceinline__ uint64_t load_fresh(const uint64_t* from) {
  uint64_t bits;
  asm volatile("ld.relaxed.sys.global.u64 %0, [%1];" : "=l"(bits) : "l"(from));
  return bits;
}
__device__ __forceinline__ uint32_t load_fresh(const uint32_t* from) {
  uint32_t bits;
  asm volatile("ld.relaxed.sys.global.u32 %0, [%1];" : "=r"(bits) : "l"(from));
  return bits;
}

__device__ __forceinline__ uint64_t load_acquire(const uint64_t* from) {
  uint64_t bits;
  asm volatile("ld.acquire.sys.global.u64 %0, [%1];" : "=l"(bits) : "l"(from) : "memory");
  return bits;
}

// Names the address space, which the compiler cannot tell for a pointer that it has read from a table.
__device__ __forceinline__ void store_global(uint4* to, uint4 bits) {
  asm("st.global.wb.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(bits.x), "r"(bits.y), "r"(bits.z),
      "r"(bits.w)
      : "memory");
}
__device__ __forceinline__ void store_whole(uint64_t* to, uint64_t bits) {
  asm volatile("st.relaxed.sys.global.u64 [%0], %1;" ::"l"(to), "l"(bits) : "memory");
}
// Also releases what the kernels that this one has waited for wrote.
__device__ __forceinline__ void store_release(uint64_t* to, uint64_t bits) {
  asm volatile("st.release.sys.global.u64 [%0], %1;" ::"l"(to), "l"(bits) : "memory");
}

__device__ __forceinline__ int64_t global_time_ns() {
  int64_t time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

}  // namespace baleen::cuda
