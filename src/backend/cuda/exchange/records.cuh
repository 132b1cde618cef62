#pragma once

// Moving and summing the *bodies* of records, which is all that follows their seals. A block takes one row.
// Each thread adds up the checksum of the chunks that pass through it, so nothing is read twice.

#include "backend/cuda/exchange/turn.cuh"
#include "backend/cuda/target/device.cuh"

namespace baleen::cuda {

inline constexpr int kChunkWords = kChunkBytes / sizeof(uint32_t);
inline constexpr int kSealChunks = sizeof(Seal) / kChunkBytes;
inline constexpr int kRouteChunks = sizeof(Route) / kChunkBytes;
inline constexpr int kHeadChunks = kSealChunks + kRouteChunks;  // of a token
inline constexpr int kCopyChunks = 8;                           // that a thread has in flight

__device__ __forceinline__ uint4* record_at(std::byte* records, int index, int record_bytes) {
  return reinterpret_cast<uint4*>(records + static_cast<size_t>(index) * record_bytes);
}
__device__ __forceinline__ uint4* chunks_of(const Matrix& rows, int row) {
  return record_at(static_cast<std::byte*>(rows.data), row, rows.stride * size_of(rows.dtype));
}

// `index` counts chunks from the start of the record.
__device__ __forceinline__ uint64_t checksum_of(uint4 chunk, int index) {
  const uint32_t word = index * kChunkWords;
  return checksum_term(chunk.x, word) + checksum_term(chunk.y, word + 1) + checksum_term(chunk.z, word + 2) +
         checksum_term(chunk.w, word + 3);
}

struct SealBits {
  uint4 chunks[kSealChunks];
};

__device__ __forceinline__ Seal load_seal(const uint4* record) {
  return std::bit_cast<Seal>(SealBits{{load_fresh(record), load_fresh(record + 1)}});
}

// What the record's body must add up to.
__device__ __forceinline__ uint64_t body_checksum(Seal seal) {
  const uint64_t whole = seal.checksum;
  seal.checksum = 0;
  const auto bits = std::bit_cast<SealBits>(seal);
  return whole - checksum_of(bits.chunks[0], 0) - checksum_of(bits.chunks[1], 1);
}

// `seal` has no checksum yet.
__device__ __forceinline__ void store_seal(const Now& now, uint4* record, Seal seal, uint64_t of_body) {
  if (now.checksums()) seal.checksum = of_body - body_checksum(seal);
  const auto bits = std::bit_cast<SealBits>(seal);
  record[0] = bits.chunks[0];
  record[1] = bits.chunks[1];
}

// The sum of all threads' parts, or zero without checksums. Either way the block meets here.
__device__ __forceinline__ uint64_t total_checksum(const Now& now, uint64_t part) {
  __shared__ uint64_t of_warps[kRowThreads / kWarp];
  __syncthreads();
  if (!now.checksums()) return 0;
#pragma unroll
  for (int distance = 1; distance < kWarp; distance *= 2) part += __shfl_xor_sync(kAllLanes, part, distance);
  if (threadIdx.x % kWarp == 0) of_warps[threadIdx.x / kWarp] = part;
  __syncthreads();
  uint64_t total = 0;
#pragma unroll 1
  for (int warp = 0; warp < blockDim.x / kWarp; ++warp) total += of_warps[warp];
  return total;
}

// Calls store(i, load(i)) for each i below `chunks`, and returns this thread's part of their checksum. In the
// record they come after `skipped` chunks of its body.
template <class Load, class Store>
__device__ __forceinline__ uint64_t copy_chunks(const Now& now, int chunks, Load load, Store store,
                                                int skipped = 0) {
  uint64_t checksum = 0;
#pragma unroll 1
  for (int first = threadIdx.x; first < chunks; first += kCopyChunks * blockDim.x) {
    uint4 held[kCopyChunks];
#pragma unroll
    for (int i = 0; i < kCopyChunks; ++i) {
      const int chunk = first + i * blockDim.x;
      held[i] = chunk < chunks ? load(chunk) : uint4{};
    }
#pragma unroll
    for (int i = 0; i < kCopyChunks; ++i) {
      const int chunk = first + i * blockDim.x;
      if (chunk < chunks) store(chunk, held[i]);
      if (now.checksums()) checksum += checksum_of(held[i], kSealChunks + skipped + chunk);
    }
  }
  return checksum;
}

// Hands the body of another rank's record to store(i, chunk). False if it does not match `seal`.
template <class Store>
__device__ __forceinline__ bool read_body(const Now& now, const uint4* record, const Seal& seal, int chunks,
                                          Store store) {
  const uint64_t part =
      copy_chunks(now, chunks, [&](int chunk) { return load_fresh(record + kSealChunks + chunk); }, store);
  return total_checksum(now, part) == body_checksum(seal) || !now.checksums();
}

// One of the rows of a sum, in shared memory.
struct alignas(16) Term {
  static constexpr int16_t kUnsealed = -1;

  const uint4* row;
  float weight;
  int16_t writer;  // of the record whose body `row` is, or kUnsealed
  uint8_t pick;
  uint8_t closes;  // how many levels of the sum end with it: none, its sum group, or its slice too
};

// The records of a sum are checked together, so that the block adds up one number however many there are:
// the *balance*, which is the sum of (actual - sealed checksum) * factor. The factors are odd, so one changed
// word is still certain to show, and they differ, so two rows that have changed places show too.
__device__ __forceinline__ uint64_t weigh(uint64_t checksum, int term) {
  return checksum * static_cast<uint32_t>((2 * term + 1) * 0x85EBCA6BU);
}
__device__ __forceinline__ uint64_t owed_by(const Seal& seal, int term) {
  return -weigh(body_checksum(seal), term);
}

// Calls store(i, chunk i of the sum), and returns this thread's part of the balance, without what the seals
// owe. A thread has Sum::kChunks chunks of each of Sum::kTerms rows in flight.
template <class Sum, bool kAnySealed, class Store>
__device__ __forceinline__ uint64_t add_terms(const Now& now, const Term* terms, int count, int chunks,
                                              Store store) {
  uint64_t balance = 0;
#pragma unroll 1
  for (int first = threadIdx.x; first < chunks; first += Sum::kChunks * blockDim.x) {
    Sum sums[Sum::kChunks];
#pragma unroll 1
    for (int done = 0; done < count; done += Sum::kTerms) {
      uint4 held[Sum::kTerms][Sum::kChunks];
#pragma unroll
      for (int t = 0; t < Sum::kTerms; ++t) {
        const uint4* row = terms[min(done + t, count - 1)].row;
#pragma unroll
        for (int i = 0; i < Sum::kChunks; ++i) {
          const int chunk = first + i * blockDim.x;
          held[t][i] = uint4{};
          if (done + t < count && chunk < chunks) held[t][i] = load_fresh(row + chunk, Reuse::kOnce);
        }
      }
#pragma unroll
      for (int t = 0; t < Sum::kTerms; ++t) {
        if (done + t >= count) break;
        const Term term = terms[done + t];
#pragma unroll
        for (int i = 0; i < Sum::kChunks; ++i) sums[i].add(term, held[t][i]);
        if (!kAnySealed || !now.checksums() || term.writer == Term::kUnsealed) continue;
        uint64_t checksum = 0;
#pragma unroll
        for (int i = 0; i < Sum::kChunks; ++i)
          checksum += checksum_of(held[t][i], kSealChunks + first + i * blockDim.x);
        balance += weigh(checksum, done + t);
      }
    }
#pragma unroll
    for (int i = 0; i < Sum::kChunks; ++i) {
      if (const int chunk = first + i * blockDim.x; chunk < chunks) store(chunk, sums[i].result());
    }
  }
  return balance;
}

// If the threads' parts of a balance do not cancel, reads the records again one by one to name the writer.
__device__ __forceinline__ void check_balance(const Now& now, uint64_t part, const Term* terms, int count,
                                              int chunks) {
  if (total_checksum(now, part) == 0) return;
#pragma unroll 1
  for (int t = 0; t < count; ++t) {
    if (terms[t].writer == Term::kUnsealed) continue;
    const uint4* record = terms[t].row - kSealChunks;
    const Seal seal = load_seal(record);
    if (!read_body(now, record, seal, chunks, [](int /*chunk*/, uint4 /*bits*/) {}))
      now.report(Fault::Kind::kDamaged, terms[t].writer, seal.expert);
  }
  // If all are whole now, it was this rank's reading that failed.
  now.report(Fault::Kind::kDamaged, now.rank());
  __syncthreads();
}

}  // namespace baleen::cuda
