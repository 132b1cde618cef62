// Rows shared within a group, with a block for each row that is written. They are bound by memory, or by the
// link to a peer, whose box is read where it lies.

#include <algorithm>

#include "backend/cuda/exchange/records.cuh"
#include "backend/cuda/rows/octet.cuh"
#include "backend/cuda/target/shared.cuh"

namespace baleen::cuda {
namespace {

// Sums start from minus zero, which leaves the first member's value as it is.
template <DType kDType>
struct RankSum {
  static constexpr int kChunks = 2;
  static constexpr int kTerms = 4;

  Octet total = {{-0.0F, -0.0F, -0.0F, -0.0F, -0.0F, -0.0F, -0.0F, -0.0F}};

  __device__ __forceinline__ void add(const Term& /*term*/, uint4 bits) {
    const auto floats = std::bit_cast<float4>(bits);
    const Octet values =
        kDType == DType::kF32 ? Octet{{floats.x, floats.y, floats.z, floats.w}} : Octet::from_bf16(bits);
#pragma unroll
    for (int i = 0; i < kOctet; ++i) total.at[i] += values.at[i];
  }
  __device__ __forceinline__ uint4 result() const {
    return kDType == DType::kF32
               ? std::bit_cast<uint4>(float4{total.at[0], total.at[1], total.at[2], total.at[3]})
               : total.to_bf16();
  }
};

// Zeros in place of all but the first `bytes`.
__device__ uint4 keep_bytes(uint4 bits, int bytes) {
  const auto mask = [&](int word) {
    return static_cast<uint32_t>((uint64_t{1} << 8 * min(max(bytes - 4 * word, 0), 4)) - 1);
  };
  return {bits.x & mask(0), bits.y & mask(1), bits.z & mask(2), bits.w & mask(3)};
}

__global__ void __launch_bounds__(kRowThreads)
    share_rows(const __grid_constant__ ShareArgs args, int record_bytes) {
  let_next_kernel_start();
  const Now now(args.turn);
  if (now.faulted()) return;
  const int row = blockIdx.x;
  const int bytes = args.rows.cols * size_of(args.rows.dtype);
  const uint4* from = chunks_of(args.rows, row);
  uint4* record = record_at(args.records, row, record_bytes);
  uint4* body = record + kSealChunks;

  const int whole = bytes / kChunkBytes;
  uint64_t checksum = copy_chunks(
      now, whole, [&](int chunk) { return from[chunk]; }, [&](int chunk, uint4 bits) { body[chunk] = bits; });
  for (int chunk = whole + threadIdx.x; chunk < record_bytes / kChunkBytes - kSealChunks;
       chunk += blockDim.x) {
    const int left = bytes - chunk * kChunkBytes;
    const uint4 bits = left > 0 ? keep_bytes(from[chunk], left) : uint4{};
    body[chunk] = bits;
    checksum += checksum_of(bits, kSealChunks + chunk);
  }

  checksum = total_checksum(now, checksum);
  const auto rank = static_cast<int16_t>(now.rank());
  if (threadIdx.x == 0) {
    store_seal(now, record,
               {.stamp = now.stamp(), .row = row, .origin = rank, .home = rank, .form = Seal::Form::kShare},
               checksum);
  }
}

// Whether a block may go on. Each one looks, so that none reads a record that is not there and reports that.
__device__ bool boxes_are_full(const Now& now, const MergeArgs& args) {
  bool wrong = false;
  for (int member = threadIdx.x; member < args.members; member += blockDim.x) {
    const int due =
        args.kind == MergeArgs::Kind::kRows ? fixed_part(args.rows, args.part, member).count : args.rows;
    const int count = args.counts[member];
    if (count == due) continue;
    wrong = true;
    now.report(count < due ? Fault::Kind::kMissing : Fault::Kind::kDoubled, args.boxes[member].writer);
  }
  return __syncthreads_or(wrong || now.fault() != 0) == 0;
}

__device__ void check_seal(const Now& now, const Seal& seal, int writer, int row) {
  if (seal.stamp != now.stamp()) {
    now.report(Fault::Kind::kStale, writer);
  } else if (seal.origin != writer || seal.row != row || seal.form != Seal::Form::kShare) {
    now.report(Fault::Kind::kMisrouted, writer);
  }
}

// Shared memory has a term for each member.
template <class Sum>
__global__ void __launch_bounds__(kRowThreads)
    sum_shares(const __grid_constant__ MergeArgs args, int record_bytes) {
  auto* terms = reinterpret_cast<Term*>(dynamic_shared());
  let_next_kernel_start();
  const Now now(args.turn);
  if (!boxes_are_full(now, args) || blockIdx.x >= args.out.rows) return;
  const int row = args.first_row + blockIdx.x;
  uint64_t balance = 0;
  for (int member = threadIdx.x; member < args.members; member += blockDim.x) {
    const Box box = args.boxes[member];
    const uint4* record = record_at(box.records, row, record_bytes);
    const Seal seal = load_seal(record);
    check_seal(now, seal, box.writer, row);
    balance += owed_by(seal, member);
    terms[member] = {.row = record + kSealChunks, .writer = static_cast<int16_t>(box.writer)};
  }
  __syncthreads();

  const int chunks = record_bytes / kChunkBytes - kSealChunks;
  uint4* out = chunks_of(args.out, blockIdx.x);
  balance += add_terms<Sum, true>(now, terms, args.members, chunks,
                                  [&](int chunk, uint4 bits) { out[chunk] = bits; });
  check_balance(now, balance, terms, args.members, chunks);
}

// For kColumns, `blockIdx.y` is the member.
__global__ void __launch_bounds__(kRowThreads, 1)
    join_shares(const __grid_constant__ MergeArgs args, int record_bytes) {
  let_next_kernel_start();
  const Now now(args.turn);
  if (!boxes_are_full(now, args) || blockIdx.x >= args.rows) return;
  const bool by_rows = args.kind == MergeArgs::Kind::kRows;
  const int member = by_rows ? blockIdx.x / args.part : blockIdx.y;
  const int row = by_rows ? blockIdx.x % args.part : blockIdx.x;
  const Range columns = by_rows ? Range{0, args.out.cols} : fixed_part(args.out.cols, args.part, member);
  const int kept = padded_bytes(args.out.dtype, columns.count) / kChunkBytes;
  uint4* out = chunks_of(args.out, blockIdx.x) + columns.first * size_of(args.out.dtype) / kChunkBytes;

  const Box box = args.boxes[member];
  const uint4* record = record_at(box.records, row, record_bytes);
  const Seal seal = load_seal(record);
  const bool whole =
      read_body(now, record, seal, record_bytes / kChunkBytes - kSealChunks, [&](int chunk, uint4 bits) {
        if (chunk < kept) out[chunk] = bits;
      });
  check_seal(now, seal, box.writer, row);
  if (!whole) now.report(Fault::Kind::kDamaged, box.writer);
}

}  // namespace

void launch(Queue& queue, const ShareArgs& args) {
  const int rows = args.rows.rows;
  const int record_bytes = row_record_bytes(args.rows.dtype, args.record_cols);
  const int body_bytes = padded_bytes(args.rows.dtype, args.record_cols);
  queue.launch("share_rows", share_rows, shape_for(queue, {rows, rows, body_bytes, kCopyChunks}), args,
               record_bytes);
}

// With no row to write, one block still checks the counts.
void launch(Queue& queue, const MergeArgs& args) {
  const bool by_columns = args.kind == MergeArgs::Kind::kColumns;
  const int cols = by_columns ? args.part : args.out.cols;
  const int record_bytes = row_record_bytes(args.out.dtype, cols);
  const int body_bytes = padded_bytes(args.out.dtype, cols);
  const int rows = std::max(args.out.rows, 1);
  if (args.kind == MergeArgs::Kind::kSum) {
    LaunchShape shape = shape_for(queue, {rows, rows, body_bytes, RankSum<DType::kF32>::kChunks});
    shape.shared_bytes = args.members * sizeof(Term);
    queue.launch(
        "sum_shares",
        args.out.dtype == DType::kF32 ? sum_shares<RankSum<DType::kF32>> : sum_shares<RankSum<DType::kBf16>>,
        shape, args, record_bytes);
  } else {
    const int parts = by_columns ? args.members : 1;
    LaunchShape shape = shape_for(queue, {rows * parts, rows * parts, body_bytes, kCopyChunks});
    shape.grid = dim3(rows, parts);
    queue.launch("join_shares", join_shares, shape, args, record_bytes);
  }
}

}  // namespace baleen::cuda
