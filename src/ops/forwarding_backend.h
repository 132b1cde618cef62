#pragma once

#include <memory>
#include <utility>

#include "ops/backend.h"

namespace baleen {

// Passes everything on, for a back end that changes one part of another's behaviour.
class ForwardingBackend : public Backend {
 public:
  explicit ForwardingBackend(std::shared_ptr<Backend> inner) : inner_(std::move(inner)) {}

  std::unique_ptr<Stream> make_stream() override { return inner_->make_stream(); }
  std::unique_ptr<Stream> make_copy_stream() override { return inner_->make_copy_stream(); }
  std::vector<HeadStripe> head_stripes(const PagedCache& cache, int heads, int width) const override {
    return inner_->head_stripes(cache, heads, width);
  }
  std::shared_ptr<DeviceLink> open_link(const LinkMeeting& meeting) override {
    return inner_->open_link(meeting);
  }
  const DeviceTraits& traits() const override { return inner_->traits(); }
  MemoryUse memory() const override { return inner_->memory(); }
  Ceilings measure_ceilings() override { return inner_->measure_ceilings(); }
  Buffer allocate(size_t bytes) override { return inner_->allocate(bytes); }
  Buffer allocate_host(size_t bytes) override { return inner_->allocate_host(bytes); }
  std::unique_ptr<PackedMatrix> pack_matrix(const WeightSource& source) override {
    return inner_->pack_matrix(source);
  }
  std::unique_ptr<PackedMlps> pack_mlps(std::span<const MlpSource> sources) override {
    return inner_->pack_mlps(sources);
  }
  std::unique_ptr<PackedLatent> pack_latent(const LatentShape& shape, const WeightSource& up) override {
    return inner_->pack_latent(shape, up);
  }
  size_t packed_bytes(const WeightShape& shape) const override { return inner_->packed_bytes(shape); }
  size_t packed_bytes(const MlpShape& shape) const override { return inner_->packed_bytes(shape); }
  size_t packed_bytes(const LatentShape& shape) const override { return inner_->packed_bytes(shape); }
  size_t linear_scratch_bytes(const WeightShape& shape, int rows) const override {
    return inner_->linear_scratch_bytes(shape, rows);
  }
  size_t mlp_scratch_bytes(const MlpShape& shape, int rows) const override {
    return inner_->mlp_scratch_bytes(shape, rows);
  }
  size_t experts_scratch_bytes(const MlpShape& shape, int rows, int picks) const override {
    return inner_->experts_scratch_bytes(shape, rows, picks);
  }
  size_t attention_scratch_bytes(const LatentShape& shape, const StepLimits& limits) const override {
    return inner_->attention_scratch_bytes(shape, limits);
  }
  size_t attention_scratch_bytes(const GroupedShape& shape, const StepLimits& limits) const override {
    return inner_->attention_scratch_bytes(shape, limits);
  }
  size_t attention_scratch_bytes(const CompressedShape& shape, const StepLimits& limits) const override {
    return inner_->attention_scratch_bytes(shape, limits);
  }
  size_t attention_scratch_bytes(const IndexerShape& shape, const StepLimits& limits) const override {
    return inner_->attention_scratch_bytes(shape, limits);
  }
  size_t sample_scratch_bytes(int vocabulary, int rows) const override {
    return inner_->sample_scratch_bytes(vocabulary, rows);
  }

 protected:
  std::shared_ptr<Backend> inner_;
};

}  // namespace baleen
