// Experts' outputs on their way home, with a block for each row. Its first warp lists the rows to be added,
// and then all of it streams them, bound by memory.

#include <algorithm>

#include "backend/cuda/exchange/picks.cuh"
#include "backend/cuda/exchange/visits.cuh"
#include "backend/cuda/rows/octet.cuh"
#include "backend/cuda/target/shared.cuh"

namespace baleen::cuda {
namespace {

constexpr int kClaimThreads = 128;

// The tree of CombineArgs and SettleArgs up to a level: a sum group, a slice, or all slices. Each level is
// rounded before it is added to the next. Replies are mostly of one or two outputs, and V3's rows have four
// sum groups and a shared expert.
template <int kLevels>
struct TreeSum {
  static constexpr int kChunks = kLevels == 1 ? 4 : 2;
  static constexpr int kTerms = kLevels == 1 ? 2 : kLevels == 2 ? 5 : 3;

  Octet levels[kLevels];

  __device__ __forceinline__ void add(const Term& term, uint4 bits) {
    const Octet values = Octet::from_bf16(bits);
#pragma unroll
    for (int i = 0; i < kOctet; ++i) levels[0].at[i] = fmaf(term.weight, values.at[i], levels[0].at[i]);
#pragma unroll
    for (int level = 1; level < kLevels; ++level) {
      if (term.closes < level) break;
      const Octet rounded = Octet::from_bf16(levels[level - 1].to_bf16());
#pragma unroll
      for (int i = 0; i < kOctet; ++i) levels[level].at[i] += rounded.at[i];
      levels[level - 1] = {};
    }
  }
  __device__ __forceinline__ uint4 result() const { return levels[kLevels - 1].to_bf16(); }
};

// A thread's parts of a reply's checksum, and of the balance of its terms.
struct Parts {
  uint64_t checksum = 0;
  uint64_t balance = 0;
};

// Writes the sum of some terms, or the first as it is.
template <class Sum, bool kSealed>
__device__ __forceinline__ Parts write_body(const Now& now, uint4* record, const Term* terms, int count,
                                            bool summed, int chunks) {
  Parts parts;
  if (summed) {
    parts.balance = add_terms<Sum, kSealed>(now, terms, count, chunks, [&](int chunk, uint4 bits) {
      store_global(record + kSealChunks + chunk, bits);
      if (now.checksums()) parts.checksum += checksum_of(bits, kSealChunks + chunk);
    });
  } else {
    const uint4* from = terms[0].row;
    parts.checksum = copy_chunks(
        now, chunks, [&](int chunk) { return load_fresh(from + chunk, Reuse::kOnce); },
        [&](int chunk, uint4 bits) { store_global(record + kSealChunks + chunk, bits); });
    parts.balance = weigh(parts.checksum, 0);
  }
  return parts;
}

template <class Sum>
__global__ void __launch_bounds__(kRowThreads) reply_rows(const __grid_constant__ ReplyArgs args) {
  __shared__ RowPicks picks;
  __shared__ Term terms[kMaxPicks];
  __shared__ int held[kMaxPicks];
  let_next_kernel_start();
  const Now now(args.turn);
  const ExpertPort& port = args.port;
  const Range visits = visits_of(port, args.round);
  if (now.faulted()) return;
  const int slice = port.layout.slice_of(now.rank());

  for (int index = visits.first + blockIdx.x; index < visits.end(); index += gridDim.x) {
    const Visit& visit = port.visits[index];
    const uint32_t here = visit.picks;
    const int home = visit.source;
    const int row = visit.row;
    std::byte* tray = port.trays[home];
    if (threadIdx.x < kWarp) {
      const int pick = threadIdx.x % kMaxPicks;
      const int slot = visit.route.slots[pick];
      const int output = visit.first_pick - args.round.first_pick + bits_below(here, pick);
      picks.set(port, threadIdx.x < kMaxPicks ? visit.route.experts[pick] : -1, slot,
                visit.route.weights[pick]);
      if ((here >> threadIdx.x & 1) != 0) {
        held[pick] = static_cast<int>(args.held[slot % port.slots_per_block]);
        terms[bits_below(here, pick)] =
            picks.term(chunks_of(args.outputs, output), Term::kUnsealed, {1U << pick, Seal::Form::kPick});
      }
    }
    __syncthreads();

    for (uint32_t left = here; left != 0;) {
      const int pick = first_bit(left);
      const Cover cover = picks.cover(port, pick, slice, {now.rank(), 1});
      uint4* record = record_at(tray, port.place(row, slice, pick), port.reply_bytes());
      const Parts parts =
          write_body<Sum, false>(now, record, terms + bits_below(here, pick), __popc(cover.picks),
                                 cover.form != Seal::Form::kPick, port.hidden / kOctet);
      const uint64_t checksum = total_checksum(now, parts.checksum);
      if (threadIdx.x == 0) {
        store_seal(now, record, reply_seal(now, picks, now.rank(), home, row, held[pick], slice, cover),
                   checksum);
      }
      left &= ~cover.picks;
    }
  }
}

// `blockIdx.y` is the home's node. Shared memory has a term, and what its seal says, for each place of a row.
__global__ void __launch_bounds__(kRowThreads)
    relay_rows(const __grid_constant__ RelayArgs args, int token_bytes) {
  auto* terms = reinterpret_cast<Term*>(dynamic_shared());
  __shared__ RowPicks picks;
  __shared__ uint4 head[kHeadChunks];
  __shared__ int count;
  __shared__ int booked;
  let_next_kernel_start();
  const Now now(args.turn);
  const ExpertPort& port = args.port;
  const Layout& layout = port.layout;
  auto* sealed = reinterpret_cast<uint64_t*>(terms + port.place(1, 0, 0));
  const int own_node = layout.node_of(now.rank());
  const int node = blockIdx.y + (blockIdx.y >= own_node ? 1 : 0);
  const int home = layout.gateway(now.rank(), node);
  const int tokens = port.arrived[home];
  const Box outbox = port.relay_outboxes[node];
  const int chunks = port.hidden / kOctet;
  if (now.faulted()) return;

  for (int index = blockIdx.x; index < tokens; index += gridDim.x) {
    const uint4* token = record_at(port.inboxes[home].records, index, token_bytes);
    if (threadIdx.x < kHeadChunks) head[threadIdx.x] = load_fresh(token + threadIdx.x);
    __syncthreads();
    const int row = reinterpret_cast<const Seal&>(head[0]).row;
    if (!within(row, port.rows)) return now.report(Fault::Kind::kDamaged, home);
    if (threadIdx.x < kWarp) {
      const auto& route = reinterpret_cast<const Route&>(head[kSealChunks]);
      const int pick = threadIdx.x % kMaxPicks;
      picks.set(port, threadIdx.x < port.picks ? route.experts[pick] : -1, route.slots[pick],
                route.weights[pick]);
      const int found = find_replies(now, port, picks, home, row, terms,
                                     [&](int term, const Seal& seal) { sealed[term] = body_checksum(seal); });
      if (threadIdx.x == 0) count = found;
    }
    __syncthreads();

    for (int first = 0, taken = 0; first < count; first += taken) {
      const Term& lead = terms[first];
      const int slice = layout.slice_of(lead.writer);
      const Cover cover = picks.cover(port, lead.pick, slice, layout.node_ranks(own_node));
      const bool summed = cover.picks != picks.cover(port, lead.pick, slice, {lead.writer, 1}).picks;
      taken = summed ? min(__popc(cover.picks), count - first) : 1;
      if (threadIdx.x == 0) booked = atomicAdd(&port.sent[node], 1);
      __syncthreads();
      if (!within(booked, outbox.capacity)) return now.report(Fault::Kind::kDamaged, now.rank());

      uint4* record = record_at(outbox.records, booked, port.reply_bytes());
      Parts parts = write_body<TreeSum<1>, true>(now, record, &lead, taken, summed, chunks);
      if (threadIdx.x < taken) parts.balance -= weigh(sealed[first + threadIdx.x], threadIdx.x);
      check_balance(now, parts.balance, &lead, taken, chunks);
      const uint64_t checksum = total_checksum(now, parts.checksum);
      if (threadIdx.x == 0) {
        store_seal(now, record,
                   reply_seal(now, picks, now.rank(), home, row, picks.experts[lead.pick], slice, cover),
                   checksum);
      }
    }
    __syncthreads();
  }
}

// Notes at its place where each relayed reply lies. A thread takes a record, and `blockIdx.y` is a node.
__global__ void __launch_bounds__(kClaimThreads) claim_replies(const __grid_constant__ SettleArgs args) {
  using enum Fault::Kind;
  let_next_kernel_start();
  const Now now(args.turn);
  const ExpertPort& port = args.port;
  const Routing& routing = args.routing;
  const Box box = port.relay_inboxes[blockIdx.y];
  const int count = port.relayed[blockIdx.y];
  if (now.fault() != 0) return;
  for (int index = blockIdx.x * kClaimThreads + threadIdx.x; index < count;
       index += gridDim.x * kClaimThreads) {
    const uint4* record = record_at(box.records, index, port.reply_bytes());
    const Seal seal = load_seal(record);
    const int pick = first_bit(seal.covers);
    if (seal.stamp != now.stamp()) return now.report(kStale, box.writer);
    if (!within(seal.row, port.rows) || seal.slice >= port.layout.expert_slices || !within(pick, port.picks))
      return now.report(kDamaged, box.writer);
    if (seal.origin != box.writer || seal.row >= routing.rows) return now.report(kMisrouted, box.writer);
    const int expert = static_cast<int>(routing.picks[seal.row * port.picks + pick]);
    if (expert < 0 ||
        port.layout.node_of(port.holder(now.slot_of(routing, seal.row, expert), seal.slice)) != blockIdx.y)
      return now.report(kMisrouted, box.writer, expert);

    Claim& claim = port.claims[port.place(seal.row, seal.slice, pick)];
    claim.record = reinterpret_cast<const std::byte*>(record);
    if (atomicExch(reinterpret_cast<unsigned long long*>(&claim.stamp), now.stamp()) == now.stamp())
      return now.report(kDoubled, box.writer, expert);
  }
}

// Shared memory has a term for each place of a row, and one for the shared expert.
template <class Sum>
__global__ void __launch_bounds__(kRowThreads) settle_rows(const __grid_constant__ SettleArgs args) {
  auto* terms = reinterpret_cast<Term*>(dynamic_shared());
  __shared__ RowPicks picks;
  __shared__ int count;
  let_next_kernel_start();
  const Now now(args.turn);
  const ExpertPort& port = args.port;
  const Routing& routing = args.routing;
  const int row = blockIdx.x;
  const int at = row * port.picks + threadIdx.x;
  const int expert = threadIdx.x < port.picks ? static_cast<int>(routing.picks[at]) : -1;
  const float weight = threadIdx.x < port.picks ? routing.weights[at] : 0.0F;
  if (now.faulted()) return;
  uint64_t balance = 0;
  if (threadIdx.x < kWarp) {
    picks.set(port, expert, now.slot_of(routing, row, expert), weight);
    int found = find_replies(now, port, picks, now.rank(), row, terms,
                             [&](int term, const Seal& seal) { balance += owed_by(seal, term); });
    if (threadIdx.x == 0) {
      if (args.shared.data != nullptr)
        terms[found++] = {
            .row = chunks_of(args.shared, row), .weight = 1, .writer = Term::kUnsealed, .closes = 2};
      count = found;
    }
  }
  __syncthreads();

  const int chunks = port.hidden / kOctet;
  uint4* out = chunks_of(args.out, row);
  balance +=
      add_terms<Sum, true>(now, terms, count, chunks, [&](int chunk, uint4 bits) { out[chunk] = bits; });
  check_balance(now, balance, terms, count, chunks);
}

int row_bytes(const ExpertPort& port) { return padded_bytes(port.dtype, port.hidden); }

template <class Sum>
void launch_reply(Queue& queue, const ReplyArgs& args) {
  const RowWork work = {args.round.picks, args.round.expected_picks, row_bytes(args.port), Sum::kChunks};
  queue.launch("reply_rows", reply_rows<Sum>, shape_for(queue, work), args);
}

template <class Sum>
void launch_settle(Queue& queue, const SettleArgs& args) {
  const ExpertPort& port = args.port;
  const int rows = args.routing.rows;
  LaunchShape shape = shape_for(queue, {rows, rows, row_bytes(port), Sum::kChunks});
  shape.shared_bytes = (port.place(1, 0, 0) + 1) * sizeof(Term);
  queue.launch("settle_rows", settle_rows<Sum>, shape, args);
}

}  // namespace

void launch(Queue& queue, const ReplyArgs& args) {
  (args.port.sums_slices() ? launch_reply<TreeSum<2>> : launch_reply<TreeSum<1>>)(queue, args);
}

void launch(Queue& queue, const RelayArgs& args) {
  const ExpertPort& port = args.port;
  const int others = port.layout.nodes - 1;
  const int tokens = others * args.most_rows;
  const LaunchShape shape = {
      .grid = dim3(args.most_rows, others),
      .block = shape_for(queue, {tokens, tokens, row_bytes(port), TreeSum<1>::kChunks}).block,
      .shared_bytes = port.place(1, 0, 0) * (sizeof(Term) + sizeof(uint64_t))};
  queue.launch("relay_rows", relay_rows, shape, args, token_record_bytes(args.token_dtype, port.hidden));
}

void launch(Queue& queue, const SettleArgs& args) {
  const ExpertPort& port = args.port;
  if (port.layout.nodes > 1) {
    const int blocks =
        std::clamp(ceil_div(args.routing.rows * port.picks, kClaimThreads), 1, queue.sm_count());
    queue.launch("claim_replies", claim_replies,
                 {.grid = dim3(blocks, port.layout.nodes), .block = kClaimThreads}, args);
  }
  // A slice's own sum arrives rounded, like a sum group's.
  const bool two_levels = port.layout.expert_slices == 1 || port.sums_slices();
  (two_levels ? launch_settle<TreeSum<2>> : launch_settle<TreeSum<3>>)(queue, args);
}

}  // namespace baleen::cuda
