#pragma once

// A back end and a stream that pass everything on, for tests that change one part of another's behaviour.

#include <memory>
#include <utility>

#include "ops/backend.h"

namespace baleen::test {

class ForwardingStream : public Stream {
 public:
  explicit ForwardingStream(std::unique_ptr<Stream> inner) : inner_(std::move(inner)) {}

  void embed(const EmbedArgs& args) override { inner_->embed(args); }
  void norm(const NormArgs& args) override { inner_->norm(args); }
  void quantize(const Operand& operand) override { inner_->quantize(operand); }
  void linear(const LinearArgs& args) override { inner_->linear(args); }
  void gather(const GatherArgs& args) override { inner_->gather(args); }
  void mlp(const MlpArgs& args) override { inner_->mlp(args); }
  void route(const RouteArgs& args) override { inner_->route(args); }
  void experts(const ExpertsArgs& args) override { inner_->experts(args); }
  void combine(const CombineArgs& args) override { inner_->combine(args); }
  void latent_attention(const LatentAttentionArgs& args) override { inner_->latent_attention(args); }
  void grouped_attention(const GroupedAttentionArgs& args) override { inner_->grouped_attention(args); }
  void sample(const SampleArgs& args) override { inner_->sample(args); }
  void exchange(const ExchangeOp& op) override { inner_->exchange(op); }
  void upload(void* to, const void* from, size_t bytes) override { inner_->upload(to, from, bytes); }
  void download(void* to, const void* from, size_t bytes) override { inner_->download(to, from, bytes); }
  void fill(void* to, std::byte value, size_t bytes) override { inner_->fill(to, value, bytes); }
  std::unique_ptr<Event> record() override { return inner_->record(); }
  std::unique_ptr<Graph> capture(const std::function<void()>& enqueue) override {
    return inner_->capture(enqueue);
  }
  void replay(const Graph& graph) override { inner_->replay(graph); }

 protected:
  std::unique_ptr<Stream> inner_;
};

class ForwardingBackend : public Backend {
 public:
  explicit ForwardingBackend(std::unique_ptr<Backend> inner) : inner_(std::move(inner)) {}

  std::unique_ptr<Stream> make_stream() override { return inner_->make_stream(); }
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
  size_t sample_scratch_bytes(int vocabulary, int rows) const override {
    return inner_->sample_scratch_bytes(vocabulary, rows);
  }

 protected:
  std::unique_ptr<Backend> inner_;
};

}  // namespace baleen::test
