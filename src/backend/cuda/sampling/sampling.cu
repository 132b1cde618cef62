// A cluster of eight blocks takes a row, and keeps it in shared memory. A greedy row costs one exchange
// within the cluster, and a row with only a temperature two. Top-k and alternatives each add a radix
// selection.

#include "backend/cuda/sampling/sampling.h"

#include "backend/cuda/ptx/dependency.cuh"
#include "backend/cuda/sampling/draw.cuh"
#include "backend/cuda/sizes/sampling.h"

namespace baleen::cuda {
namespace sampling {
namespace {

constexpr int kVector = 4;
constexpr Standing kNotFinite = ~Standing{0};

struct Shared {
  Team::Shared team;
  Standing alternatives[kMaxTopLogprobs];  // gathered in the first block, in any order
  uint32_t alternative_count;
};

constexpr int slice_length(int vocabulary) { return round_up(ceil_div(vocabulary, kTeamBlocks), kVector); }
static_assert(sizeof(Shared) + slice_length(kMaxVocabulary) * sizeof(float) <= kMaxSharedBytes);

struct Args {
  const float* logits;
  int stride;
  int vocabulary;
  float logit_scale;
  const SampleRow* rows;
  const TokenBias* biases;
  const uint32_t* masks;
  uint32_t* penalty_counts;
  TokenId* latest_tokens;
  SampleOutcome* outcomes;
};

// Fills the slice with scaled logits. Returns the best standing that this thread saw, or kNotFinite.
__device__ __forceinline__ Standing load(const Slice& slice, const float* logits, float scale) {
  Leader leader;
  bool finite = true;
  const auto take = [&](float logit, int i) {
    const float value = logit * scale;
    finite &= isfinite(value);
    leader.consider(value, slice.first + i);
    return value;
  };
  // A batch of loads is in flight before the first is used.
  constexpr int kAtOnce = 8;
  const auto* vectors = reinterpret_cast<const float4*>(logits + slice.first);
  const int vector_count = slice.count / kVector;
  for (int first = threadIdx.x; first < vector_count; first += kAtOnce * kThreads) {
    float4 loaded[kAtOnce];
#pragma unroll
    for (int j = 0; j < kAtOnce; ++j) loaded[j] = vectors[min(first + j * kThreads, vector_count - 1)];
#pragma unroll
    for (int j = 0; j < kAtOnce; ++j) {
      const int i = (first + j * kThreads) * kVector;
      if (i >= vector_count * kVector) break;
      const auto [a, b, c, d] = loaded[j];
      *reinterpret_cast<float4*>(slice.values + i) = {take(a, i), take(b, i + 1), take(c, i + 2),
                                                      take(d, i + 3)};
    }
  }
  const int rest = vector_count * kVector + threadIdx.x;
  if (rest < slice.count) slice.values[rest] = take(logits[slice.first + rest], rest);
  return finite ? leader.standing() : kNotFinite;
}

// Applies biases, the mask and penalties. Returns the best standing that this thread saw.
__device__ __forceinline__ Standing adjust(const Slice& slice, const SampleRow& row, const TokenBias* biases,
                                           const uint32_t* masks, const uint32_t* counts) {
  for (int b = threadIdx.x; b < row.bias_count; b += kThreads) {
    const TokenBias bias = biases[row.first_bias + b];
    const int i = bias.token - slice.first;
    if (i >= 0 && i < slice.count) slice.values[i] += bias.bias;
  }
  __syncthreads();
  Leader leader;
  const bool penalized = row.penalized();
  slice.for_each([&](float& value, TokenId token) {
    if (!row.allows(masks, token)) value = -INFINITY;
    const uint32_t count = penalized ? counts[token] : 0;
    if (count != 0) {
      const auto in_output = static_cast<float>(count & ~kInPrompt);
      value = value > 0 ? value / row.repetition_penalty : value * row.repetition_penalty;
      value -= row.frequency_penalty * in_output + (in_output > 0 ? row.presence_penalty : 0.0F);
    }
    leader.consider(value, token);
  });
  return leader.standing();
}

// Log-probabilities, rank and alternatives, from a slice that holds the scaled logits.
__device__ __forceinline__ void report(Team& team, Shared& shared, const Slice& slice, float largest,
                                       Standing chosen, int alternatives, SampleOutcome& outcome) {
  const Standing cut = alternatives > 0 ? cut_for_best(team, slice, alternatives) : kNotFinite;
  uint64_t mass = 0;
  uint64_t better = 0;
  slice.for_each([&](float value, TokenId token) {
    const Standing standing = standing_of(value, token);
    mass += to_mass(value - largest);
    better += standing > chosen ? 1 : 0;
    if (standing >= cut) {
      in_block(shared.alternatives[atomicAdd(&in_block(shared.alternative_count, 0), 1)], 0) = standing;
    }
  });
  const float log_total = logf(static_cast<float>(team.reduce<Sum>(mass)) / kUnitMass);
  better = team.reduce<Sum>(better);
  if (cluster_rank() != 0) return;

  const auto logprob = [&](Standing standing) { return value_of(standing) - largest - log_total; };
  if (threadIdx.x == 0) {
    outcome.logprob = logprob(chosen);
    outcome.rank = 1 + static_cast<int32_t>(better);
  }
  if (threadIdx.x < alternatives) {
    const Standing mine = shared.alternatives[threadIdx.x];
    int place = 0;
    for (int i = 0; i < alternatives; ++i) place += shared.alternatives[i] > mine ? 1 : 0;
    outcome.top_tokens[place] = token_of(mine);
    outcome.top_logprobs[place] = logprob(mine);
  }
}

__global__ void __launch_bounds__(kThreads, 2) sample_kernel(const __grid_constant__ Args args) {
  __shared__ Shared shared;
  extern __shared__ __align__(16) float slice_values[];
  let_next_kernel_start();
  if (threadIdx.x == 0) shared.alternative_count = 0;
  Team team(shared.team);
  const int index = blockIdx.x / kTeamBlocks;
  const int length = slice_length(args.vocabulary);
  const TokenId first = cluster_rank() * length;
  const Slice slice = {slice_values, first, max(min(args.vocabulary - first, length), 0), length};
  const float* logits = args.logits + static_cast<int64_t>(index) * args.stride;
  const bool writes = cluster_rank() == 0 && threadIdx.x == 0;
  SampleOutcome& outcome = args.outcomes[index];
  wait_for_earlier_kernels();

  const SampleRow row = args.rows[index];
  if (row.kind == SampleRow::Kind::kPadding) return;
  const bool draws = row.kind == SampleRow::Kind::kDraw;
  const auto seat = static_cast<int64_t>(row.seat);
  const Standing best = team.reduce<Largest>(load(slice, logits, args.logit_scale));
  if (best == kNotFinite) {
    if (writes) outcome.token = SampleOutcome::kNotFinite;
    if (writes && draws) args.latest_tokens[seat] = 0;
    return;
  }

  TokenId token = row.scored_token;
  const bool adjusts = draws && row.adjusted();
  if (draws) {
    uint32_t* counts = args.penalty_counts + seat * args.vocabulary;
    const Standing top =
        adjusts ? team.reduce<Largest>(adjust(slice, row, args.biases, args.masks, counts)) : best;
    // Penalties can overflow, and then there are no probabilities to draw by.
    const bool greedy = row.temperature == 0 || !isfinite(value_of(top));
    token = greedy ? token_of(top) : draw(team, slice, row, value_of(top), args.vocabulary);
    if (writes) args.latest_tokens[seat] = token;
    if (writes && row.penalized()) ++counts[token];
  }
  if (writes) outcome.token = token;
  if (row.top_logprobs < 0) return;

  if (adjusts) {
    load(slice, logits, args.logit_scale);
    __syncthreads();
  }
  report(team, shared, slice, value_of(best), standing_of(logits[token] * args.logit_scale, token),
         row.top_logprobs, outcome);
}

}  // namespace
}  // namespace sampling

void sample(Queue& queue, const SampleArgs& args) {
  using namespace sampling;
  require_supported(args.logits.cols);
  queue.launch("sample", sample_kernel,
               {.grid = dim3(args.logits.rows * kTeamBlocks),
                .block = kThreads,
                .shared_bytes = slice_length(args.logits.cols) * sizeof(float),
                .cluster = kTeamBlocks},
               {.logits = args.logits.row<const float>(0),
                .stride = args.logits.stride,
                .vocabulary = args.logits.cols,
                .logit_scale = args.logit_scale,
                .rows = args.rows,
                .biases = args.biases,
                .masks = args.masks,
                .penalty_counts = args.penalty_counts,
                .latest_tokens = args.latest_tokens,
                .outcomes = args.outcomes});
}

}  // namespace baleen::cuda
