// Tokens on their way to experts. Dispatching and collecting are copies with a block for each row, bound by
// memory; the survey between them reads only seals and routes, and is bound by latency.

#include <algorithm>

#include "backend/cuda/exchange/records.cuh"
#include "backend/cuda/exchange/visits.cuh"
#include "backend/cuda/target/device.cuh"

namespace baleen::cuda {
namespace {

#ifdef BALEEN_AMPERE
constexpr int kCollectingBlocks = 1;  // on a multiprocessor; two would spill
#else
[[maybe_unused]] constexpr int kCollectingBlocks = 2;
#endif
constexpr int kSurveyThreads = 512;
constexpr int kSurveyRecords = kSurveyThreads / kMaxPicks;  // of a block at a time, with a lane for each pick

struct TokenHead {
  Seal seal;
  Route route;
};

// The parts of a token's record that follow its route.
struct TokenShape {
  int row_chunks;
  int scales;
  int record_bytes;
};

TokenShape shape_of_token(DType dtype, int hidden) {
  return {padded_bytes(dtype, hidden) / kChunkBytes, dtype == DType::kFp8 ? ceil_div(hidden, kFp8Block) : 0,
          token_record_bytes(dtype, hidden)};
}

__device__ const Matrix& travelling(const Operand& operand) {
  return operand.codes.data != nullptr ? operand.codes : operand.values;
}

__device__ bool is_slot(const ExpertPort& port, int slot) {
  return within(slot, port.layout.blocks() * port.slots_per_block);
}
// The nodes that have a slice of a slot.
__device__ Range nodes_of(const ExpertPort& port, int slot) {
  const int first = port.layout.node_of(port.holder(slot, 0));
  return {first, port.layout.node_of(port.holder(slot, port.layout.expert_slices - 1)) - first + 1};
}

// Copies a token, and returns this thread's part of the checksum of what it has copied. The row's chunks are
// numbered from its own start. The *extras*, which are all else from chunk `first_extra` on, are numbered
// through the record. Their loads are in flight together with the row's.
template <class LoadRow, class StoreRow, class LoadExtra, class StoreExtra>
__device__ __forceinline__ uint64_t copy_token(const Now& now, const TokenShape& shape, LoadRow load_row,
                                               StoreRow store_row, int first_extra, LoadExtra load_extra,
                                               StoreExtra store_extra) {
  const int first = first_extra + threadIdx.x;
  const int end = kHeadChunks + ceil_div(shape.scales, kChunkWords);
  const auto chunk_of = [&](int extra) { return extra < kHeadChunks ? extra : extra + shape.row_chunks; };
  uint4 bits = first < end ? load_extra(chunk_of(first)) : uint4{};
  uint64_t checksum = copy_chunks(now, shape.row_chunks, load_row, store_row, kRouteChunks);
#pragma unroll 1
  for (int extra = first; extra < end; extra += blockDim.x) {
    if (extra != first) bits = load_extra(chunk_of(extra));
    store_extra(chunk_of(extra), bits);
    checksum += checksum_of(bits, chunk_of(extra));
  }
  return checksum;
}

// Scales go word by word, as their rows are aligned to no more.
__device__ int first_scale(const TokenShape& shape, int chunk) {
  return (chunk - kHeadChunks - shape.row_chunks) * kChunkWords;
}

struct Departure {
  uint4 route[kRouteChunks];
  uint4* records[Layout::kMaxRanks];
  int count;
};

// Called by one warp. Takes a record in the outbox of each node that the row goes to.
__device__ void book_row(const Now& now, const DispatchArgs& args, int record_bytes, int row,
                         Departure& departure) {
  const ExpertPort& port = args.port;
  const int lane = threadIdx.x;
  const int at = row * port.picks + lane;
  const int expert = lane < port.picks ? static_cast<int>(args.routing.picks[at]) : -1;
  const float weight = lane < port.picks ? args.routing.weights[at] : 0.0F;
  const int slot = now.slot_of(args.routing, row, expert);
  if (lane < kMaxPicks) {
    auto& route = reinterpret_cast<Route&>(departure.route);
    route.experts[lane] = static_cast<int16_t>(expert);
    route.slots[lane] = static_cast<int16_t>(slot);
    route.weights[lane] = expert >= 0 ? weight : 0.0F;
  }
  if (expert >= 0 && !is_slot(port, slot)) now.report(Fault::Kind::kMisrouted, now.rank(), expert);
  const Range nodes = is_slot(port, slot) ? nodes_of(port, slot) : Range{};

  int count = 0;
  for (int first = 0; first < port.layout.nodes; first += kWarp) {
    const auto below = [&](int node) { return (uint64_t{1} << min(max(node - first, 0), kWarp)) - 1; };
    const uint32_t wanted =
        __reduce_or_sync(kAllLanes, static_cast<uint32_t>(below(nodes.end()) ^ below(nodes.first)));
    uint4* record = nullptr;
    if ((wanted >> lane & 1) != 0) {
      const Box box = port.outboxes[first + lane];
      const int index = atomicAdd(&port.sent[first + lane], 1);
      if (within(index, box.capacity)) record = record_at(box.records, index, record_bytes);
      if (record == nullptr) now.report(Fault::Kind::kDamaged, now.rank());
    }
    const uint32_t booked = __ballot_sync(kAllLanes, record != nullptr);
    if (record != nullptr) departure.records[count + bits_below(booked, lane)] = record;
    count += __popc(booked);
  }
  if (lane == 0) departure.count = count;
}

// A row is read once, however many nodes it goes to.
__global__ void __launch_bounds__(kRowThreads)
    dispatch_rows(const __grid_constant__ DispatchArgs args, TokenShape shape) {
  __shared__ Departure departure;
  let_next_kernel_start();
  const Now now(args.turn);
  if (now.faulted()) return;
  const int row = blockIdx.x;
  if (threadIdx.x < kWarp) book_row(now, args, shape.record_bytes, row, departure);
  __syncthreads();
  const int copies = departure.count;
  if (copies == 0) return;

  const auto store = [&](int chunk, uint4 bits) {
#pragma unroll 1
    for (int i = 0; i < copies; ++i) store_global(departure.records[i] + chunk, bits);
  };
  const uint4* from = chunks_of(travelling(args.input), row);
  const auto load_extra = [&](int chunk) {
    const auto scale = [&](int word) {
      const int column = first_scale(shape, chunk) + word;
      return column < shape.scales ? row_of<uint32_t>(args.input.scales, row)[column] : 0;
    };
    return chunk < kHeadChunks ? departure.route[chunk - kSealChunks]
                               : uint4{scale(0), scale(1), scale(2), scale(3)};
  };
  const uint64_t part = copy_token(
      now, shape, [&](int chunk) { return from[chunk]; },
      [&](int chunk, uint4 bits) { store(kHeadChunks + chunk, bits); }, kSealChunks, load_extra, store);
  const uint64_t checksum = total_checksum(now, part);
  const auto rank = static_cast<int16_t>(now.rank());
  for (int i = threadIdx.x; i < copies; i += blockDim.x) {
    store_seal(now, departure.records[i], {.stamp = now.stamp(), .row = row, .origin = rank, .home = rank},
               checksum);
  }
}

// Called by the record's half of a warp, `team`. Returns its picks that are here, or none if it is at fault.
__device__ uint32_t examine(const Now& now, const SurveyArgs& args, const TokenHead& head, int source,
                            uint32_t team) {
  using enum Fault::Kind;
  const ExpertPort& port = args.port;
  const Seal& seal = head.seal;
  const int pick = threadIdx.x % kMaxPicks;
  const int expert = head.route.experts[pick];
  const int slot = head.route.slots[pick];
  const bool real = expert >= 0;
  // Ascending experts are distinct, which bounds the picks that one token can have on a rank.
  int highest = expert;
#pragma unroll
  for (int distance = 1; distance < kMaxPicks; distance *= 2)
    highest = max(highest, __shfl_up_sync(team, highest, distance, kMaxPicks));
  const bool ascends = __shfl_up_sync(team, highest, 1, kMaxPicks) < expert || pick == 0;
  const bool sound = expert == -1 || (real && ascends && pick < port.picks && is_slot(port, slot));
  const bool here = real && sound && slot / port.slots_per_block == port.layout.block_of(now.rank());
  const bool in_node = real && sound && nodes_of(port, slot).holds(port.layout.node_of(now.rank()));
  const bool unsound = __any_sync(team, !sound) != 0;
  const bool stray = __any_sync(team, in_node) == 0 && !unsound;

  bool failed = true;
  if (seal.stamp != now.stamp()) {
    now.report(kStale, source);
  } else if (seal.origin != source || seal.home != source || seal.form != Seal::Form::kToken || stray) {
    now.report(kMisrouted, source);
  } else if (!within(seal.row, args.most_rows) || unsound) {
    now.report(kDamaged, source);
  } else if (here && static_cast<int>(args.held[slot % port.slots_per_block]) != expert) {
    now.report(kMisrouted, source, expert);
  } else {
    failed = false;
  }
  if (__any_sync(team, failed) != 0) return 0;
  return __ballot_sync(team, here) >> first_bit(team);
}

__global__ void clear_totals(VisitTotals* totals) {
  let_next_kernel_start();
  wait_for_earlier_kernels();
  *totals = {};
}

// One atomic addition takes a block's places in both lists, which is why visits ascend by their picks.
__global__ void __launch_bounds__(kSurveyThreads)
    survey_inboxes(const __grid_constant__ SurveyArgs args, int record_bytes) {
  __shared__ uint4 heads[kSurveyRecords][kHeadChunks];
  __shared__ int pick_counts[kSurveyRecords];
  __shared__ int2 places[kSurveyRecords];  // among visits and among picks
  static_assert(kSurveyRecords == kWarp);
  let_next_kernel_start();
  const Now now(args.turn);
  const ExpertPort& port = args.port;
  const int ranks = port.layout.ranks();
  if (gridDim.x == 1 && threadIdx.x == 0) *port.totals = {};
  const bool overfull = blockIdx.x == 0 && threadIdx.x < ranks && port.arrived[threadIdx.x] > args.most_rows;
  if (now.faulted()) return;
  if (overfull) now.report(Fault::Kind::kDamaged, threadIdx.x);

  const int team = threadIdx.x / kMaxPicks;
  const int lane = threadIdx.x % kMaxPicks;
  const auto& head = reinterpret_cast<const TokenHead&>(heads[team]);
  for (int first = blockIdx.x * kSurveyRecords; first < ranks * args.most_rows;
       first += gridDim.x * kSurveyRecords) {
    const int source = (first + team) / args.most_rows;
    const int record = (first + team) % args.most_rows;
    uint32_t here = 0;
    bool doubled = false;
    if (const int count = source < ranks ? port.arrived[source] : 0;
        record < count && count <= args.most_rows) {
      const uint32_t team_lanes = ((1U << kMaxPicks) - 1) << (team % 2 * kMaxPicks);
      if (lane < kHeadChunks)
        heads[team][lane] = load_fresh(record_at(port.inboxes[source].records, record, record_bytes) + lane);
      __syncwarp(team_lanes);
      here = examine(now, args, head, source, team_lanes);
      if (lane == 0 && within(head.seal.row, port.rows)) {
        auto* seen = reinterpret_cast<unsigned long long*>(port.seen) + source * port.rows + head.seal.row;
        doubled = atomicExch(seen, now.stamp()) == now.stamp();
      }
    }
    if (lane == 0) pick_counts[team] = __popc(here);
    __syncthreads();

    if (threadIdx.x < kWarp) {
      const int own = pick_counts[threadIdx.x];
      int picks = own;
#pragma unroll
      for (int distance = 1; distance < kWarp; distance *= 2) {
        const int before = __shfl_up_sync(kAllLanes, picks, distance);
        if (threadIdx.x >= distance) picks += before;
      }
      const uint32_t visitors = __ballot_sync(kAllLanes, own > 0);
      unsigned long long taken = 0;
      if (threadIdx.x == kWarp - 1 && visitors != 0) {
        taken = atomicAdd(reinterpret_cast<unsigned long long*>(port.totals),
                          std::bit_cast<unsigned long long>(VisitTotals{__popc(visitors), picks}));
      }
      const auto base = std::bit_cast<VisitTotals>(__shfl_sync(kAllLanes, taken, kWarp - 1));
      places[threadIdx.x] = {base.visits + bits_below(visitors, threadIdx.x), base.picks + picks - own};
    }
    __syncthreads();

    if (doubled) now.report(Fault::Kind::kDoubled, source);
    if (here != 0) {
      Visit& visit = port.visits[places[team].x];
      if (lane < kRouteChunks) reinterpret_cast<uint4*>(&visit.route)[lane] = heads[team][kSealChunks + lane];
      if (lane == kRouteChunks) {
        visit.source = source;
        visit.record = record;
        visit.row = head.seal.row;
        visit.first_pick = places[team].y;
        visit.picks = here;
      }
    }
    __syncwarp();
  }
}

// A block that sees a fault still lists its visits' picks, as the block that sets the count may not have.
__global__ void __launch_bounds__(kRowThreads, kCollectingBlocks)
    collect_rows(const __grid_constant__ CollectArgs args, TokenShape shape) {
  let_next_kernel_start();
  const Now now(args.turn);
  const ExpertPort& port = args.port;
  const Range visits = visits_of(port, args.round);
  const bool faulted = now.faulted();
  if (visits.count == 0 && blockIdx.x == 0 && threadIdx.x == 0) *args.count = 0;

  for (int index = visits.first + blockIdx.x; index < visits.end(); index += gridDim.x) {
    const Visit& visit = port.visits[index];
    const int first = visit.first_pick - args.round.first_pick;
    const uint32_t here = visit.picks;
    const int source = visit.source;
    const uint4* record = record_at(port.inboxes[source].records, visit.record, shape.record_bytes);
    if (const int pick = threadIdx.x; pick < kMaxPicks) {
      const int slot = visit.route.slots[pick];
      if ((here >> pick & 1) != 0) {
        args.picks[first + bits_below(here, pick)] = static_cast<ExpertId>(slot % port.slots_per_block);
        args.sources[first + bits_below(here, pick)] = first;
      }
      if (index == visits.first && pick < first) args.picks[pick] = ExpertId::kNone;
      if (index == visits.end() - 1 && pick == 0) *args.count = faulted ? 0 : first + __popc(here);
    }
    if (faulted) continue;

    uint64_t owed = 0;
    uint4* to = chunks_of(travelling(args.out), first);
    const auto store_extra = [&](int chunk, uint4 bits) {
      // The sealed checksum, and what its own two words add to the sum.
      if (chunk == 0) owed = (uint64_t{bits.y} << 32 | bits.x) + checksum_of(uint4{bits.x, bits.y, 0, 0}, 0);
      const uint32_t words[] = {bits.x, bits.y, bits.z, bits.w};
#pragma unroll
      for (int i = 0; i < kChunkWords; ++i) {
        if (const int column = first_scale(shape, chunk) + i; within(column, shape.scales))
          row_of<uint32_t>(args.out.scales, first)[column] = words[i];
      }
    };
    const uint64_t part = copy_token(
        now, shape, [&](int chunk) { return load_fresh(record + kHeadChunks + chunk); },
        [&](int chunk, uint4 bits) { to[chunk] = bits; }, 0,
        [&](int chunk) { return load_fresh(record + chunk); }, store_extra);
    if (total_checksum(now, part - owed) != 0) now.report(Fault::Kind::kDamaged, source);
  }
}

}  // namespace

void launch(Queue& queue, const DispatchArgs& args) {
  const TokenShape shape = shape_of_token(args.port.token_dtype(args.input), args.port.hidden);
  const int rows = args.routing.rows;
  queue.launch("dispatch_rows", dispatch_rows,
               shape_for(queue, {rows, rows, shape.row_chunks * kChunkBytes, kCopyChunks}), args, shape);
}

void launch(Queue& queue, const SurveyArgs& args) {
  constexpr int kBlocksPerSm = 3;
  const int blocks = std::clamp(ceil_div(args.port.layout.ranks() * args.most_rows, kSurveyRecords), 1,
                                kBlocksPerSm * queue.sm_count());
  if (blocks > 1) queue.launch("clear_totals", clear_totals, {.grid = 1, .block = 1}, args.port.totals);
  queue.launch("survey_inboxes", survey_inboxes, {.grid = blocks, .block = kSurveyThreads}, args,
               token_record_bytes(args.token_dtype, args.port.hidden));
}

void launch(Queue& queue, const CollectArgs& args) {
  const TokenShape shape = shape_of_token(args.port.token_dtype(args.out), args.port.hidden);
  const RowWork work = {std::max(args.round.picks, 1), args.round.expected_picks,
                        shape.row_chunks * kChunkBytes, kCopyChunks};
  queue.launch("collect_rows", collect_rows, shape_for(queue, work), args, shape);
}

}  // namespace baleen::cuda
