#pragma once

#include <memory>
#include <utility>

#include "ops/stream.h"

namespace baleen {

// Passes everything on, for a stream that changes one part of another's behaviour.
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
  void add_bias(const BiasArgs& args) override { inner_->add_bias(args); }
  void mix(const MixArgs& args) override { inner_->mix(args); }
  void prepare_heads(const HeadsArgs& args) override { inner_->prepare_heads(args); }
  void pool(const PoolArgs& args) override { inner_->pool(args); }
  void select_keys(const SelectArgs& args) override { inner_->select_keys(args); }
  void compressed_attention(const CompressedAttentionArgs& args) override {
    inner_->compressed_attention(args);
  }
  void speculate(const SpeculateArgs& args) override { inner_->speculate(args); }
  void sample(const SampleArgs& args) override { inner_->sample(args); }
  void exchange(const ExchangeOp& op) override { inner_->exchange(op); }
  void tally(const TallyArgs& args) override { inner_->tally(args); }
  void digest(const DigestArgs& args) override { inner_->digest(args); }
  void stamp(int64_t* nanoseconds) override { inner_->stamp(nanoseconds); }
  void upload(void* to, const void* from, size_t bytes) override { inner_->upload(to, from, bytes); }
  void download(void* to, const void* from, size_t bytes) override { inner_->download(to, from, bytes); }
  void copy(void* to, const void* from, size_t bytes) override { inner_->copy(to, from, bytes); }
  void fill(void* to, std::byte value, size_t bytes) override { inner_->fill(to, value, bytes); }
  std::unique_ptr<Event> record() override { return inner_->record(); }
  std::unique_ptr<Graph> capture(const std::function<void()>& enqueue) override {
    return inner_->capture(enqueue);
  }
  void replay(const Graph& graph) override { inner_->replay(graph); }

 protected:
  std::unique_ptr<Stream> inner_;
};

}  // namespace baleen
