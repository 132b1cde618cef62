#include "bench/transfer_bench.h"

#include <future>
#include <numeric>

#include "bench/bare_link.h"
#include "bench/timing.h"
#include "core/arithmetic.h"
#include "core/error.h"
#include "core/units.h"
#include "plan/hand_off_options.h"
#include "transfer/claimant.h"
#include "transfer/fetcher.h"
#include "transfer/giver.h"

namespace baleen {
namespace {

using Clock = std::chrono::steady_clock;
using namespace transfer;

constexpr int kPageSize = 16;
constexpr int kLatentWidth = 576;

// One server's KV, and its staging.
struct Pool {
  Pool(Backend& backend, const KvFormat& format, int pages, size_t staging_bytes)
      : layer_bytes(pages * format.kinds[0].page_bytes(1)),
        staging(backend.allocate_host(staging_bytes)),
        site{.port = {.memory = {staging.get(), staging_bytes}},
             .failed = [this](const std::string& why) { fail(why); }},
        store(format, 1) {
    std::vector<PagedCache> caches(format.kinds[0].layers.size());
    for (PagedCache& cache : caches)
      cache = {layers.emplace_back(backend.allocate(layer_bytes)).get(), kPageSize, pages};
    store.attach(0, backend, 0, {0, 1}, caches);
  }

  void fail(const std::string& why) {
    const std::scoped_lock lock(mutex);
    failure = why;
  }

  size_t layer_bytes;
  std::vector<Buffer> layers;
  Buffer staging;
  Site site;
  KvStore store;
  std::mutex mutex;
  std::string failure;
};

class Rig {
 public:
  Rig(Backend& backend, const KvFormat& format, int pages, size_t slot_bytes)
      : stream_(backend.make_stream()),
        from_(backend, format, pages, kSlots * slot_bytes),
        to_(backend, format, pages, Fetcher::kMemorySlots * slot_bytes),
        giver_(listening(from_.site), from_.store),
        fetcher_(to_.site, to_.store),
        claimant_({.failed = to_.site.failed}) {
    giver_.start({});
    for (size_t layer = 0; layer < from_.layers.size(); ++layer) {
      const std::vector<uint64_t> words = contents_of(layer);
      stream_->upload(from_.layers[layer].get(), words.data(), from_.layer_bytes);
      stream_->synchronize();
    }
  }

  double time(const std::vector<PageId>& pages) {
    const RequestId id{++requests_};
    const HandOffKey key{requests_};
    giver_.announce(id, key, [](Giver::Ending, const std::string&) {});
    giver_.offer(id, key, {.pages = {pages}});

    const auto outcome = std::make_shared<std::promise<std::string>>();
    std::future<std::string> error = outcome->get_future();
    const auto end = [outcome, once = std::make_shared<std::once_flag>()](const std::string& why) {
      std::call_once(*once, [&] { outcome->set_value(why); });
    };
    const auto fetch = [=, this](const Manifest& manifest) {
      fetcher_.fetch(id, {.source = manifest.source, .pages = {pages}},
                     [end](const std::string& why, int64_t) { end(why); });
    };
    const Clock::time_point start = Clock::now();
    claimant_.claim(id, {key, "127.0.0.1", giver_.port().number()}, {fetch, end});
    while (error.wait_for(std::chrono::seconds(1)) != std::future_status::ready) {
      for (Pool* pool : {&from_, &to_}) {
        const std::scoped_lock lock(pool->mutex);
        require(pool->failure.empty(), "{}", pool->failure);
      }
    }
    const double seconds = seconds_between(start, Clock::now());
    const std::string why = error.get();
    require(why.empty(), "the transfer failed: {}", why);
    claimant_.release(id, true);
    return seconds;
  }

  // Leaves the second pool blank.
  void check_and_clear() {
    for (size_t layer = 0; layer < to_.layers.size(); ++layer) {
      std::vector<uint64_t> words(to_.layer_bytes / sizeof(uint64_t));
      stream_->download(words.data(), to_.layers[layer].get(), to_.layer_bytes);
      stream_->fill(to_.layers[layer].get(), std::byte{0}, to_.layer_bytes);
      stream_->synchronize();
      require(words == contents_of(layer), "layer {} did not arrive as it was sent", layer);
    }
  }

 private:
  static Site listening(Site site) {
    site.port.port = 0;
    return site;
  }

  std::vector<uint64_t> contents_of(size_t layer) const {
    std::vector<uint64_t> words(from_.layer_bytes / sizeof(uint64_t));
    std::iota(words.begin(), words.end(), mix64(layer));
    return words;
  }

  std::unique_ptr<Stream> stream_;
  uint64_t requests_ = 0;
  Pool from_;
  Pool to_;
  Giver giver_;
  Fetcher fetcher_;
  Claimant claimant_;
};

}  // namespace

TransferBenchResult bench_transfer(Backend& backend, const TransferBenchOptions& options) {
  KvKind kind{.page_entries = kPageSize, .width = kLatentWidth, .layers = std::vector<int>(options.layers)};
  std::iota(kind.layers.begin(), kind.layers.end(), 0);
  const KvFormat format{1, {kind}};
  const int count = ceil_div(options.tokens, kPageSize);
  const size_t bytes = kind.page_bytes(1) * count * options.layers;
  require(2 * bytes <= backend.memory().free_bytes,
          "two pools of {} do not fit in the {} that is free; ask for fewer tokens", format_bytes(bytes),
          format_bytes(backend.memory().free_bytes));
  std::vector<PageId> in_order(count);
  for (int page = 0; page < count; ++page) in_order[page] = PageId{page};
  std::vector<PageId> scattered = in_order;
  std::ranges::stable_partition(scattered, [](PageId page) { return static_cast<int>(page) % 2 == 1; });

  const size_t slot_bytes = format.slot_bytes(HandOffOptions().parcel_bytes);
  Rig rig(backend, format, count, slot_bytes);
  for (const auto* pages : {&in_order, &scattered}) {
    rig.time(*pages);
    rig.check_and_clear();
  }
  std::vector<double> times[3];
  for (int repeat = 0; repeat < options.repeats; ++repeat) {
    times[0].push_back(rig.time(in_order));
    times[1].push_back(rig.time(scattered));
    times[2].push_back(time_bare_link(bytes, slot_bytes, kSlotsPerPeer));
  }
  return {backend.traits().name, options,          static_cast<double>(bytes),
          median(times[0]),      median(times[1]), median(times[2])};
}

}  // namespace baleen
