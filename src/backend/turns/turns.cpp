#include "backend/turns/turns.h"

#include "backend/turns/shared_stream.h"
#include "core/error.h"
#include "ops/forwarding_backend.h"

namespace baleen {
namespace {

class SharedBackend final : public ForwardingBackend {
 public:
  SharedBackend(std::shared_ptr<Backend> device, std::shared_ptr<turns::Commons> commons, int rank)
      : ForwardingBackend(std::move(device)), commons_(std::move(commons)), rank_(rank) {}

  MemoryUse memory() const override {
    const MemoryUse use = inner_->memory();
    return {use.total_bytes / commons_->ranks.count, use.free_bytes / commons_->ranks.count};
  }
  std::unique_ptr<Stream> make_stream() override { return turns::make_shared_stream(*commons_, rank_); }

  // Every link needs queues and multiprocessors of its own.
  std::shared_ptr<DeviceLink> open_link(const LinkMeeting& /*meeting*/) override {
    require(
        traits().host_memory,
        "{} ranks take turns on one device, and so cannot have the links between nodes that high throughput "
        "needs; put fewer on it, or use --deepep-mode low_latency",
        commons_->ranks.count);
    return nullptr;
  }

  Ceilings measure_ceilings() override {
    const std::scoped_lock lock(commons_->mutex);
    return inner_->measure_ceilings();
  }
  std::unique_ptr<PackedMatrix> pack_matrix(const WeightSource& source) override {
    const std::scoped_lock lock(commons_->mutex);
    return inner_->pack_matrix(source);
  }
  std::unique_ptr<PackedMlps> pack_mlps(std::span<const MlpSource> sources) override {
    const std::scoped_lock lock(commons_->mutex);
    return inner_->pack_mlps(sources);
  }
  std::unique_ptr<PackedLatent> pack_latent(const LatentShape& shape, const WeightSource& up) override {
    const std::scoped_lock lock(commons_->mutex);
    return inner_->pack_latent(shape, up);
  }

 private:
  std::shared_ptr<turns::Commons> commons_;
  int rank_;
};

}  // namespace

std::vector<std::unique_ptr<Backend>> take_turns(std::unique_ptr<Backend> device, Range ranks) {
  const std::shared_ptr<Backend> shared = std::move(device);
  const auto commons = std::make_shared<turns::Commons>(*shared, ranks);
  std::vector<std::unique_ptr<Backend>> backends;
  for (int rank = ranks.first; rank < ranks.end(); ++rank)
    backends.push_back(std::make_unique<SharedBackend>(shared, commons, rank));
  return backends;
}

}  // namespace baleen
