// One task for each row. Passes over the whole vocabulary are vectorised, and nothing sorts it: the filters
// select among the few tokens that a scan lets through.

#include <algorithm>
#include <cmath>
#include <limits>

#include "backend/cpu/memory.h"
#include "backend/cpu/operations.h"

namespace baleen::cpu {
namespace {

struct Candidate {
  float value;
  TokenId token;
};

constexpr auto better = [](const Candidate& a, const Candidate& b) {
  return a.value > b.value || (a.value == b.value && a.token < b.token);
};

// Each has a vocabulary's worth for every thread.
struct SampleScratch {
  float* adjusted;
  float* masses;
  Candidate* candidates;

  SampleScratch(Arena& arena, int threads, size_t vocabulary)
      : adjusted(arena.take<float>(threads * vocabulary)),
        masses(arena.take<float>(threads * vocabulary)),
        candidates(arena.take<Candidate>(threads * vocabulary)) {}
};

// The running winner of step 4.
class Race {
 public:
  Race(const SampleRow& row, float largest) : row_(row), largest_(largest) {}

  void enter(TokenId token, float value, float mass) {
    // The score is log(mass / -log1p(-u)), which is at most log(mass / u). That spares most tokens a
    // logarithm.
    const float u = sampling_uniform(row_.key, token);
    if (mass <= u * bar_) return;
    const double score = (value - double{largest_}) / row_.temperature - std::log(-std::log1p(-double{u}));
    if (score < best_ || (score == best_ && token > winner_)) return;
    best_ = score;
    winner_ = token;
    bar_ = 0.999F * static_cast<float>(std::exp(score));  // allows for the rounding of masses
  }

  TokenId winner() const { return winner_; }

 private:
  const SampleRow& row_;
  float largest_;
  double best_ = -std::numeric_limits<double>::infinity();
  float bar_ = 0.0F;
  TokenId winner_ = 0;
};

class RowSampler {
 public:
  RowSampler(const Kernels& kernels, const SampleArgs& args, const SampleScratch& scratch, int thread)
      : kernels_(kernels),
        args_(args),
        size_(args.logits.cols),
        adjusted_(scratch.adjusted + static_cast<size_t>(thread) * size_),
        masses_(scratch.masses + static_cast<size_t>(thread) * size_),
        candidates_(scratch.candidates + static_cast<size_t>(thread) * size_) {}

  void sample(const SampleRow& row, float* x, SampleOutcome& outcome) const {
    const bool draws = row.kind == SampleRow::Kind::kDraw;
    const auto seat = static_cast<size_t>(row.seat);
    const float largest = kernels_.scale_logits(x, size_, args_.logit_scale);
    if (std::isnan(largest)) {
      outcome.token = SampleOutcome::kNotFinite;
      if (draws) args_.latest_tokens[seat] = 0;
      return;
    }

    if (!draws) {
      outcome.token = row.scored_token;
    } else if (!row.adjusted()) {
      outcome.token = args_.latest_tokens[seat] = draw(row, x, largest);
    } else {
      std::copy_n(x, size_, adjusted_);
      for (int b = row.first_bias; b < row.first_bias + row.bias_count; ++b) {
        adjusted_[args_.biases[b].token] += args_.biases[b].bias;
      }
      for (TokenId token = 0; row.masked() && token < static_cast<TokenId>(size_); ++token) {
        if (!row.allows(args_.masks, token)) adjusted_[token] = -INFINITY;
      }
      uint32_t* counts = row.penalized() ? args_.penalty_counts + seat * size_ : nullptr;
      if (counts != nullptr) kernels_.penalize(adjusted_, size_, counts, row);
      outcome.token = args_.latest_tokens[seat] = draw(row, adjusted_, kernels_.largest(adjusted_, size_));
      if (counts != nullptr) ++counts[outcome.token];
    }
    if (row.top_logprobs >= 0) describe(x, largest, row.top_logprobs, outcome);
  }

 private:
  // In no order. The bar rises whenever twice as many as are wanted have passed it.
  std::span<Candidate> best(const float* x, int count) const {
    int held = 0;
    float bar = -INFINITY;
    const auto keep_best = [&] {
      std::nth_element(candidates_, candidates_ + count - 1, candidates_ + held, better);
      held = count;
      bar = std::nextafter(candidates_[count - 1].value, INFINITY);
    };
    for (int t = 0; (t = kernels_.find_at_least(x, t, size_, bar)) < size_; ++t) {
      candidates_[held++] = {x[t], t};
      if (held == 2 * count) keep_best();
    }
    if (held > count) keep_best();
    return {candidates_, candidates_ + held};
  }

  std::span<Candidate> with_mass_of(const float* x, float least) const {
    int held = 0;
    for (int t = 0; (t = kernels_.find_at_least(masses_, t, size_, least)) < size_; ++t) {
      candidates_[held++] = {x[t], t};
    }
    return {candidates_, candidates_ + held};
  }

  double mass_of(std::span<const Candidate> candidates) const {
    double sum = 0;
    for (const Candidate& candidate : candidates) sum += masses_[candidate.token];
    return sum;
  }

  // The fewest best that hold `mass`, by bisection: the answer has more than `low` and at most `high`.
  std::span<Candidate> nucleus(std::span<Candidate> all, double mass) const {
    size_t low = 0;
    size_t high = all.size();
    while (high - low > 1) {
      const size_t middle = (low + high) / 2;
      std::nth_element(all.data() + low, all.data() + middle, all.data() + high, better);
      if (const double held = mass_of(all.subspan(low, middle - low)); held >= mass) {
        high = middle;
      } else {
        mass -= held;
        low = middle;
      }
    }
    return all.first(high);
  }

  TokenId draw(const SampleRow& row, const float* x, float largest) const {
    // An extreme penalty can overflow, and the limit of the distribution is then its best token.
    if (row.temperature == 0 || std::isinf(largest)) return kernels_.find_at_least(x, 0, size_, largest);

    double total = kernels_.exponentiate(x, size_, largest, row.temperature, masses_);
    Race race(row, largest);
    const bool top_k = row.top_k > 0 && row.top_k < size_;
    if (!top_k && row.min_p == 0 && row.top_p >= 1) {
      for (int t = 0; t < size_; ++t) race.enter(t, x[t], masses_[t]);
      return race.winner();
    }

    std::span<Candidate> kept;
    if (top_k) {
      kept = best(x, row.top_k);
      const auto too_light = [&](const Candidate& candidate) { return masses_[candidate.token] < row.min_p; };
      kept = {kept.begin(), std::remove_if(kept.begin(), kept.end(), too_light)};
      total = mass_of(kept);
    } else if (row.min_p > 0) {
      kept = with_mass_of(x, row.min_p);
      total = mass_of(kept);
    } else {
      // Tokens lighter than this cannot, all together, make up what top_p leaves out.
      kept = with_mass_of(x, static_cast<float>(0.5 * (1 - row.top_p) * total / size_));
    }
    if (row.top_p < 1) kept = nucleus(kept, row.top_p * total);
    for (const auto [value, token] : kept) race.enter(token, value, masses_[token]);
    return race.winner();
  }

  void describe(const float* x, float largest, int alternatives, SampleOutcome& outcome) const {
    const double log_total = std::log(kernels_.exponentiate(x, size_, largest, 1.0F, masses_));
    const auto logprob = [&](float value) { return static_cast<float>(value - double{largest} - log_total); };
    const TokenId token = outcome.token;
    outcome.logprob = logprob(x[token]);
    outcome.rank = 1 + kernels_.count_at_least(x, token, x[token]) +
                   kernels_.count_at_least(x + token, size_ - token, std::nextafter(x[token], INFINITY));
    if (alternatives == 0) return;
    const std::span<Candidate> top = best(x, alternatives);
    std::ranges::sort(top, better);
    for (int i = 0; i < alternatives; ++i) {
      outcome.top_tokens[i] = top[i].token;
      outcome.top_logprobs[i] = logprob(top[i].value);
    }
  }

  const Kernels& kernels_;
  const SampleArgs& args_;
  int size_;
  float* adjusted_;
  float* masses_;
  Candidate* candidates_;
};

}  // namespace

size_t sample_scratch_bytes(int threads, int vocabulary) {
  return scratch_bytes_of<SampleScratch>(threads, vocabulary);
}

void sample(const Context& context, const SampleArgs& args) {
  Arena arena(args.scratch);
  const SampleScratch scratch(arena, context.pool.threads(), args.logits.cols);
  context.pool.run(args.logits.rows, [&](int r, int thread) {
    if (args.rows[r].kind == SampleRow::Kind::kPadding) return;
    RowSampler(context.kernels, args, scratch, thread)
        .sample(args.rows[r], args.logits.row<float>(r), args.outcomes[r]);
  });
}

}  // namespace baleen::cpu
