#include "support/ranks.h"

#include <exception>
#include <mutex>
#include <thread>

#include "backend/turns/turns.h"
#include "support/backends.h"
#ifdef BALEEN_HAS_CUDA
#include "backend/cuda/cuda.h"
#endif

namespace baleen::test {

std::vector<std::unique_ptr<Backend>> open_ranks(const std::string& name, int ranks, int first_rank) {
  if (name == "turns") return take_turns(make_backend("cpu", 1), {first_rank, ranks});
#ifdef BALEEN_HAS_CUDA
  if (name == "cuda") return make_cuda_backends(first_rank, ranks, ranks, gpu_kernels());
#endif
  std::vector<std::unique_ptr<Backend>> backends(ranks);
  for (std::unique_ptr<Backend>& backend : backends) backend = make_backend(name, 1);
  return backends;
}

void on_ranks(int ranks, const std::function<void(int)>& work) {
  std::mutex mutex;
  std::exception_ptr earliest;
  std::vector<std::jthread> threads(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    threads[rank] = std::jthread([&, rank] {
      try {
        work(rank);
      } catch (...) {
        const std::scoped_lock lock(mutex);
        if (!earliest) earliest = std::current_exception();
      }
    });
  }
  threads.clear();
  if (earliest) std::rethrow_exception(earliest);
}

}  // namespace baleen::test
