#include "exchange/exchange.h"

#include <atomic>
#include <cstring>

#include "exchange/post.h"

namespace baleen {
namespace {

// Keeps signals on cache lines of their own.
constexpr size_t kAlignment = 128;

std::string describe(const Fault& fault) {
  const std::string where = fault.layer == Fault::kNoLayer ? "" : fmt::format(" in layer {}", fault.layer);
  const std::string expert = fault.expert < 0 ? "" : fmt::format(" for expert {}", fault.expert);
  const auto got = [&](const char* what) {
    return fmt::format("rank {} got {}{} from rank {}{}", fault.reporter, what, expert, fault.culprit, where);
  };
  switch (fault.kind) {
    case Fault::Kind::kDamaged:
      return got("a damaged row");
    case Fault::Kind::kStale:
      return got("a stale row");
    case Fault::Kind::kMisrouted:
      return got("a misrouted row");
    case Fault::Kind::kDoubled:
      return got("a doubled row");
    case Fault::Kind::kMissing:
      return fmt::format("rank {} is missing a row{} from rank {}{}", fault.reporter, expert, fault.culprit,
                         where);
    case Fault::Kind::kSilent:
      return fmt::format("rank {} has waited too long for rank {}{} (--watchdog-timeout)", fault.reporter,
                         fault.culprit, where);
    case Fault::Kind::kStopped:
      return fmt::format("rank {} was stopped while waiting for rank {}{}", fault.reporter, fault.culprit,
                         where);
    case Fault::Kind::kNone:
      break;
  }
  return got("a damaged signal");
}

}  // namespace

ExchangeError::ExchangeError(const Fault& fault) : Error(describe(fault)), fault_(fault) {}

// The host's side of one step.
struct Exchange::Staging {
  static constexpr int kCount = 2;

  uint64_t step;
  Fault fault;
};

Exchange::Bytes Exchange::measure(const ExchangePlan& plan, int rank) {
  Arena device(nullptr, kAlignment);
  Arena host(nullptr, kAlignment);
  const Post post(plan, rank, device, host);
  return {device.used_bytes(), host.used_bytes(), Staging::kCount * sizeof(Staging)};
}

Exchange::Exchange(Backend& backend, Stream& stream, const ExchangePlan& plan, int rank) : stream_(stream) {
  const Bytes bytes = measure(plan, rank);
  staging_ = backend.allocate_host(bytes.staging);
  device_memory_ = backend.allocate(bytes.device);
  host_memory_ = backend.allocate_host(bytes.host);
  // Memory that an earlier server used could hold stamps that pass for this one's.
  stream.fill(device_memory_.get(), std::byte{0}, bytes.device);
  std::memset(host_memory_.get(), 0, bytes.host);
  stream.synchronize();
  Arena device(device_memory_.get(), kAlignment);
  Arena host(host_memory_.get(), kAlignment);
  post_ = std::make_unique<Post>(plan, rank, device, host);
}

Exchange::~Exchange() = default;

const ExchangePlan& Exchange::plan() const { return post_->plan; }
int Exchange::rank() const { return post_->rank; }

void Exchange::connect(std::span<Exchange* const> node) {
  std::vector<const Post*> posts;
  for (const Exchange* exchange : node) posts.push_back(exchange->post_.get());
  post_->connect(stream_, posts);
}

std::vector<Convoy> Exchange::convoys(const std::shared_ptr<DeviceLink>& link) const {
  require(plan().device_links == (link != nullptr),
          "the plan and the device disagree about links between nodes");
  return post_->convoys(link);
}

const uint64_t* Exchange::step() const { return post_->step; }

void Exchange::begin_step() {
  uint64_t& step = reinterpret_cast<Staging*>(staging_.get())[++steps_ % Staging::kCount].step;
  step = steps_;
  stream_.upload(post_->step, &step, sizeof(step));
}

Lane Exchange::lane(int index, ExchangeMode mode, int most_rows) {
  return {*post_, stream_, index, mode, most_rows};
}

const Fault* Exchange::end_step() {
  Fault* fault = &reinterpret_cast<Staging*>(staging_.get())[steps_ % Staging::kCount].fault;
  stream_.download(fault, post_->fault, sizeof(Fault));
  return fault;
}

void Exchange::stop() { std::atomic_ref(*post_->stop).store(1, std::memory_order_release); }

}  // namespace baleen
