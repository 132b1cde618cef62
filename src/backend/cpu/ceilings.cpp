// Each ceiling is the best of many trials, by the best of several means, on all the pool's threads. Trials
// last a few milliseconds, so that on a busy machine some still have the processors to themselves: a ceiling
// that came out low would flatter whatever is compared with it.

#include <algorithm>
#include <chrono>
#include <cstring>

#include "backend/cpu/host.h"
#include "backend/cpu/memory.h"
#include "backend/cpu/operations.h"
#include "core/units.h"

namespace baleen::cpu {
namespace {

constexpr int kTrials = 16;

// task(trial, index) returns how much it did.
template <class Task>
double best_rate(ThreadPool& pool, int tasks, const Task& task) {
  double best = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    std::atomic<uint64_t> done = 0;
    const auto start = std::chrono::steady_clock::now();
    pool.run(tasks, [&](int index, int) { done += task(trial, index); });
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    best = std::max(best, static_cast<double>(done) / elapsed.count());
  }
  return best;
}

// The trials take turns through a buffer far larger than any cache. Each reads from all over it, in case a
// cache holds on to one part.
double read_rate(const Context& context) {
  constexpr size_t kPiece = kMiB;
  const size_t wanted = std::max(kGiB, 128 * kMiB * context.pool.threads());
  const size_t bytes = std::min({wanted, 8 * kGiB, host_memory().free_bytes / 2});
  const auto tasks = static_cast<int>(std::max<size_t>(1, bytes / kPiece / kTrials));
  const Buffer memory = allocate(kPiece * tasks * kTrials);
  const auto piece = [&](int trial, int index) { return &memory[kPiece * (index * kTrials + trial)]; };
  context.pool.run(tasks, [&](int index, int) { std::memset(piece(0, index), 1, kPiece * kTrials); });

  double best = 0;
  for (const int streams : {1, 4, 8}) {
    for (const bool prefetch : {false, true}) {
      best = std::max(best, best_rate(context.pool, tasks, [&](int trial, int index) {
                        context.kernels.read_memory(piece(trial, index), kPiece, streams, prefetch);
                        return kPiece;
                      }));
    }
  }
  return best;
}

}  // namespace

Ceilings measure_ceilings(const Context& context) {
  double flops = 0;
  for (const bool dot : {false, context.kernels.panels.dot}) {
    flops = std::max(flops, best_rate(context.pool, 64 * context.pool.threads(), [&](int, int) {
                       return context.kernels.multiply_registers(25'000, dot);
                     }));
  }
  return {.read_bytes_per_second = read_rate(context), .bf16_flops = flops, .fp8_flops = flops};
}

}  // namespace baleen::cpu
