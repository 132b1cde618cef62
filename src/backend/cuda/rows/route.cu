// Scores, biases, groups, picks and weights in one kernel: a warp a row, all in registers.
//
// Each group has a run of lanes, a power of two, and each lane a run of the group's experts. So a group's
// score takes a few shuffles, ids rise with the lane, and the lowest lane of a ballot breaks a tie. Choices
// become unsigned keys of the same order, so that one instruction finds the warp's largest.

#include <bit>
#include <limits>

#include "backend/cuda/products/gating.cuh"
#include "backend/cuda/rows/octet.cuh"
#include "backend/cuda/rows/rows.h"
#include "backend/cuda/target/device.cuh"

namespace baleen::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kFewSlots = 12;  // of a lane. With more there are no registers to spare
constexpr float kInfinity = std::numeric_limits<float>::infinity();

// Keys below those of all real choices.
constexpr uint32_t kGone = 0;  // already picked, or no expert at all
constexpr uint32_t kMasked = 1;

struct LaneLayout {
  int group_size;
  int group_lanes;
  int lane_experts;
};

__device__ uint32_t key_of(float value) {
  const int bits = __float_as_int(value);  // never -0, as no score is
  return max(static_cast<uint32_t>(bits ^ (bits >> 31 | INT32_MIN)), kMasked);
}

// From logits to scores, in place. Slots that hold no expert have the logit -infinity.
template <int kSlots>
__device__ void score(RoutingRule::Score kind, float (&values)[kSlots]) {
  if (kind == RoutingRule::Score::kSigmoid) {
#pragma unroll
    for (float& value : values) value = sigmoid(value);
    return;
  }
  if (kind == RoutingRule::Score::kRootSoftplus) {
#pragma unroll
    for (float& value : values) value = sqrtf(fmaxf(value, 0.0F) + log1pf(expf(-fabsf(value))));
    return;
  }
  float largest = -kInfinity;
#pragma unroll
  for (const float value : values) largest = fmaxf(largest, value);
  largest = max_over_lanes(largest);
  float total = 0.0F;
#pragma unroll
  for (float& value : values) {
    value = expf(value - largest);
    total += value;
  }
  total = sum_over_lanes(total);
#pragma unroll
  for (float& value : values) value /= total;
}

// Whether this lane's group is among the best.
template <int kSlots>
__device__ bool group_is_kept(const RoutingRule& rule, int group, int group_lanes,
                              const float (&choices)[kSlots]) {
  float best = -kInfinity;
  float second = -kInfinity;
#pragma unroll
  for (const float choice : choices) {
    second = fmaxf(second, fminf(best, choice));
    best = fmaxf(best, choice);
  }
#pragma unroll 1
  for (int distance = 1; distance < group_lanes; distance *= 2) {
    const float other_best = __shfl_xor_sync(kAllLanes, best, distance);
    const float other_second = __shfl_xor_sync(kAllLanes, second, distance);
    second = fmaxf(fmaxf(second, other_second), fminf(best, other_best));
    best = fmaxf(best, other_best);
  }
  const uint32_t own = key_of(rule.group_score == RoutingRule::GroupScore::kBest ? best : best + second);
  // A group's lanes share out the groups that it is compared with.
  const int first_lane = group * group_lanes;
  const uint32_t own_lanes = kAllLanes >> (kWarp - group_lanes) << first_lane;
  int better = 0;
#pragma unroll 1
  for (int first = 0; first < rule.groups; first += group_lanes) {
    const int other = first + static_cast<int>(threadIdx.x % kWarp) - first_lane;
    const uint32_t key = __shfl_sync(kAllLanes, own, other * group_lanes % kWarp);
    better += __popc(own_lanes & __ballot_sync(kAllLanes, other < rule.groups &&
                                                              (key > own || (key == own && other < group))));
  }
  return better < rule.kept_groups;
}

// Turns the warp's `picks` largest keys into kGone. Returns how many of them lie in earlier lanes.
template <int kSlots>
__device__ int pick_among_equals(int picks, uint32_t (&keys)[kSlots]) {
  const unsigned earlier_lanes = (1U << threadIdx.x % kWarp) - 1;
  int earlier = 0;
#pragma unroll 1
  for (int round = 0; round < picks; ++round) {
    uint32_t own = kGone;
#pragma unroll
    for (const uint32_t key : keys) own = max(own, key);
    const uint32_t best = __reduce_max_sync(kAllLanes, own);
    const bool beaten = (__ballot_sync(kAllLanes, own == best) & earlier_lanes) != 0;
    earlier += beaten;
    bool open = !beaten;
#pragma unroll
    for (uint32_t& key : keys) {
      const bool taken = open && key == best;
      key = taken ? kGone : key;
      open = open && !taken;
    }
  }
  return earlier;
}

// The same, sooner where no two of those keys are equal. A round then only finds the next key down: less
// the last, the smaller keys wrap around to the top, in their order.
template <int kSlots>
__device__ int pick(int picks, uint32_t (&keys)[kSlots]) {
  uint32_t least = 0;
#pragma unroll 2
  for (int round = 0; round < picks; ++round) {
    uint32_t nearest[2] = {};
#pragma unroll
    for (int i = 0; i < kSlots; ++i) nearest[i % 2] = max(nearest[i % 2], keys[i] - least);
    least += __reduce_max_sync(kAllLanes, max(nearest[0], nearest[1]));
  }
  int own = 0;
#pragma unroll
  for (const uint32_t key : keys) own += key >= least ? 1 : 0;
  int so_far = own;
#pragma unroll
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const int before = __shfl_up_sync(kAllLanes, so_far, distance);
    if (threadIdx.x % kWarp >= distance) so_far += before;
  }
  if (__reduce_max_sync(kAllLanes, static_cast<uint32_t>(so_far)) != picks)
    return pick_among_equals(picks, keys);
#pragma unroll
  for (uint32_t& key : keys) key = key >= least ? kGone : key;
  return so_far - own;
}

// With kFull every slot of every lane has an expert, and is read with its neighbours.
template <int kSlots, bool kFull>
__device__ __forceinline__ void load_slots(const float* from, int count, float (&values)[kSlots]) {
  struct alignas(kSlots % 4 == 0 ? 16 : 8) Run {
    float at[kSlots];
  };
  Run run;
  if (kFull) run = *reinterpret_cast<const Run*>(from);
#pragma unroll
  for (int i = 0; i < kSlots; ++i) values[i] = kFull ? run.at[i] : i < count ? from[i] : -kInfinity;
}

template <int kSlots, bool kFull>
__global__ void __launch_bounds__(kThreads) route_rows(RouteArgs args, LaneLayout layout) {
  __shared__ int2 gathered[kThreads / kWarp][kMaxPicks];
  let_next_kernel_start();
  const RoutingRule& rule = args.rule;
  // The shuffle tells the compiler that the warp stays together.
  const int warp = __shfl_sync(kAllLanes, threadIdx.x / kWarp, 0);
  const int row = blockIdx.x * (kThreads / kWarp) + warp;
  const int lane = threadIdx.x % kWarp;
  const int group = lane >> (__ffs(layout.group_lanes) - 1);
  const int offset = (lane & (layout.group_lanes - 1)) * layout.lane_experts;
  const int first = group * layout.group_size + offset;
  const int count = kFull                 ? kSlots
                    : group < rule.groups ? min(layout.lane_experts, layout.group_size - offset)
                                          : 0;

  float choices[kSlots];
#pragma unroll
  for (int i = 0; i < kSlots; ++i) choices[i] = i >= count ? -kInfinity : 0.0F;
  if (args.bias != nullptr) load_slots<kSlots, kFull>(args.bias + first, count, choices);
  wait_for_earlier_kernels();
  if (row >= args.logits.rows) return;

  const bool padding = args.positions[row] < 0;
  float scores[kSlots];
  load_slots<kSlots, kFull>(row_of<float>(args.logits, row) + first, count, scores);
  float zero = 0.0F;  // unless a logit is not finite
#pragma unroll
  for (int i = 0; i < kSlots; ++i) zero = fmaf(i < count ? scores[i] : 0.0F, 0.0F, zero);
  ExpertId* picks = args.picks + row * rule.picks;
  float* weights = args.weights + row * rule.picks;
  if (!__all_sync(kAllLanes, zero == 0.0F && !padding)) {
    if (lane >= rule.picks) return;
    picks[lane] = padding ? ExpertId::kNone : ExpertId{lane};
    weights[lane] = padding ? 0.0F : std::numeric_limits<float>::quiet_NaN();
    return;
  }

  score(rule.score, scores);
#pragma unroll
  for (int i = 0; i < kSlots; ++i) choices[i] += scores[i];
  if (args.table != nullptr) {
    const ExpertId* listed = args.listed_picks(row);
#pragma unroll 1
    for (int p = 0; p < rule.picks; ++p) {
      const int slot = static_cast<int>(listed[p]) - first;
#pragma unroll
      for (int i = 0; i < kSlots; ++i) choices[i] = i == slot ? kInfinity : choices[i];
    }
  }
  const bool kept = rule.groups == 1 || group_is_kept(rule, group, layout.group_lanes, choices);
  uint32_t keys[kSlots];
#pragma unroll
  for (int i = 0; i < kSlots; ++i) keys[i] = i >= count ? kGone : kept ? key_of(choices[i]) : kMasked;
  int place = kSlots > kFewSlots ? pick_among_equals(rule.picks, keys) : pick(rule.picks, keys);

  // Through shared memory, so that one lane has each pick and the division is done once.
  int2* own = gathered[warp];
#pragma unroll
  for (int i = 0; i < kSlots; ++i) {
    if (i < count && keys[i] == kGone) own[place++] = {first + i, __float_as_int(scores[i])};
  }
  __syncwarp();
  const int2 picked = lane < rule.picks ? own[lane] : int2{0, 0};
  float weight = __int_as_float(picked.y);
  if (rule.normalize) weight /= sum_over_lanes<kMaxPicks>(weight) + 1e-20F;
  if (lane >= rule.picks) return;
  picks[lane] = ExpertId{picked.x};
  weights[lane] = weight * rule.scale;
}

}  // namespace

void route(Queue& queue, const RouteArgs& args) {
  const int group_size = args.rule.experts / args.rule.groups;
  const int group_lanes = kWarp / static_cast<int>(std::bit_ceil(static_cast<unsigned>(args.rule.groups)));
  const LaneLayout layout = {group_size, group_lanes, ceil_div(group_size, group_lanes)};
  const auto fills = [&](int slots) {
    return layout.lane_experts == slots && args.rule.experts == slots * kWarp &&
           reinterpret_cast<uintptr_t>(args.bias) % sizeof(float4) == 0;
  };
  // Up to half the lanes are idle where the groups are not a power of two.
  const auto kernel = layout.lane_experts <= 2           ? route_rows<2, false>
                      : fills(8)                         ? route_rows<8, true>
                      : fills(12)                        ? route_rows<12, true>
                      : layout.lane_experts <= kFewSlots ? route_rows<kFewSlots, false>
                                                         : route_rows<2 * kMaxExperts / kWarp, false>;
  queue.launch("route_rows", kernel,
               {.grid = ceil_div(args.logits.rows, kThreads / kWarp), .block = kThreads}, args, layout);
}

}  // namespace baleen::cuda
