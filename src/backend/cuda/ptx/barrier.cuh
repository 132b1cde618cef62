#pragma once

// Synchronisation inside a block and inside a cluster.

#include <cstdint>

namespace baleen::cuda {

__device__ __forceinline__ uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// The same place in the shared memory of another block of the cluster.
__device__ __forceinline__ uint32_t peer_address(const void* pointer, uint32_t block) {
  uint32_t address;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(shared_address(pointer)), "r"(block));
  return address;
}

__device__ __forceinline__ float4 load_from_peer(const float4* own, uint32_t block) {
  float4 values;
  asm volatile("ld.shared::cluster.v4.f32 {%0, %1, %2, %3}, [%4];"
               : "=f"(values.x), "=f"(values.y), "=f"(values.z), "=f"(values.w)
               : "r"(peer_address(own, block))
               : "memory");
  return values;
}

// Ends the kernel with an illegal-address error. A trap would say more, but with one in a kernel ptxas stops
// using the registers that grow_registers() adds, and spills.
__device__ __forceinline__ void fault_if(bool condition) {
  if (condition) asm volatile("st.volatile.global.u32 [%0], 0;" ::"l"(uint64_t{0}));
}

// An mbarrier in shared memory. A phase ends when all arrivals and all expected bytes have come.
class Barrier {
 public:
  // Follow with publish_barriers(), then synchronise the block or the cluster.
  __device__ __forceinline__ void init(uint32_t arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals) : "memory");
  }
  // Before it is initialised again.
  __device__ __forceinline__ void invalidate() {
    asm volatile("mbarrier.inval.shared::cta.b64 [%0];" ::"r"(address()) : "memory");
  }
  __device__ __forceinline__ void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory");
  }
  // Without a branch, so that it may stand between a product and its end.
  __device__ __forceinline__ void arrive_if(bool condition) {
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; @p mbarrier.arrive.shared::cta.b64 _, [%0]; }" ::"r"(
                     address()),
                 "r"(condition ? 1 : 0)
                 : "memory");
  }
  __device__ __forceinline__ void arrive_at_peer(uint32_t block) {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(peer_address(this, block)) : "memory");
  }
  __device__ __forceinline__ void arrive_expecting(uint32_t bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()), "r"(bytes)
                 : "memory");
  }
  // Arrives once this thread's earlier copy_16_async calls have landed.
  __device__ __forceinline__ void arrive_after_copies() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(address()) : "memory");
  }

  // Waits for the end of the phase with this parity; a new barrier counts as having ended phase 1. A wait
  // that outlasts the deadline faults, so a broken kernel becomes an error and not a hang. With the loop
  // in C++, ptxas keeps less in uniform registers.
  __device__ __forceinline__ void wait(uint32_t parity) {
    asm volatile(
        "{ .reg .pred p; .reg .b32 start, now;\n"
        "  mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1;\n"
        "  @p bra done;\n"
        "  mov.u32 start, %%clock_hi;\n"
        "again:\n"
        "  mov.u32 now, %%clock_hi;\n"
        "  sub.u32 now, now, start;\n"
        "  setp.gt.u32 p, now, %2;\n"
        "  @p st.volatile.global.u32 [%3], 0;\n"
        "  mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1;\n"
        "  @!p bra again;\n"
        "done: }" ::"r"(address()),
        "r"(parity), "n"(kDeadlineTicks), "l"(uint64_t{0})
        : "memory");
  }

  // The same question, answered at once.
  __device__ __forceinline__ bool has_ended(uint32_t parity) {
    uint32_t done;
    asm volatile(
        "{ .reg .pred p; mbarrier.test_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
        : "=r"(done)
        : "r"(address()), "r"(parity)
        : "memory");
    return done != 0;
  }

  __device__ __forceinline__ uint32_t address() const { return shared_address(&state_); }

 private:
  // A tick is 2^32 cycles, a little over two seconds.
  static constexpr uint32_t kDeadlineTicks = 4;

  uint64_t state_;
};

// A place in a ring of shared-memory stages.
struct RingPosition {
  int stage = 0;
  uint32_t parity = 0;

  __device__ __forceinline__ void advance(int stages) {
    if (++stage == stages) {
      stage = 0;
      parity ^= 1;
    }
  }
};

// Orders this thread's ordinary accesses to shared memory before those of wgmma and the copy engine.
__device__ __forceinline__ void fence_async_proxy() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

__device__ __forceinline__ void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  fence_async_proxy();
}

// Named barriers, 1 to 15, for whole warps. __syncthreads() is number 0.
__device__ __forceinline__ void sync_threads(int id, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}
__device__ __forceinline__ void arrive_threads(int id, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

__device__ __forceinline__ uint32_t cluster_rank() {
  uint32_t rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}
__device__ __forceinline__ void cluster_arrive() { asm volatile("barrier.cluster.arrive;" ::: "memory"); }
__device__ __forceinline__ void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }
__device__ __forceinline__ void cluster_sync() {
  cluster_arrive();
  cluster_wait();
}

// The same value in every lane, which the compiler may then keep in a uniform register.
__device__ __forceinline__ int uniform(int value) { return __shfl_sync(0xFFFFFFFF, value, 0); }

// True in one lane of a converged warp.
__device__ __forceinline__ bool elect_one() {
  uint32_t elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
  return elected != 0;
}

}  // namespace baleen::cuda
