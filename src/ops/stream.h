#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

#include "ops/mixing.h"
#include "ops/moe.h"
#include "ops/sampling.h"
#include "ops/sparse_attention.h"

namespace baleen {

struct ExchangeOp;  // ops/exchange.h
struct TallyArgs;   // ops/upkeep.h
struct DigestArgs;
struct SpeculateArgs;  // ops/speculation.h

// A point in a stream that the host can wait for.
class Event {
 public:
  virtual ~Event() = default;
  virtual bool reached() = 0;
  virtual void wait() = 0;
};

// Captured operations, with their addresses and sizes fixed.
class Graph {
 public:
  virtual ~Graph() = default;
};

// An ordered queue of work on a device, used by one thread at a time. A back end may run each call at once.
//
// Pointers in an operation's arguments are device addresses. An operation writes only its outputs and its
// scratch, allocates no device memory and never waits for the host. Zero rows are allowed. Each row of a
// result has the same bits whatever the other rows hold, however many there are, and however many threads
// share the work.
class Stream {
 public:
  virtual ~Stream() = default;

  virtual void embed(const EmbedArgs& args) = 0;
  virtual void norm(const NormArgs& args) = 0;
  virtual void quantize(const Operand& operand) = 0;  // fills `codes` and `scales` from `values`
  virtual void linear(const LinearArgs& args) = 0;
  virtual void gather(const GatherArgs& args) = 0;
  virtual void mlp(const MlpArgs& args) = 0;
  virtual void route(const RouteArgs& args) = 0;
  virtual void experts(const ExpertsArgs& args) = 0;
  virtual void combine(const CombineArgs& args) = 0;
  virtual void latent_attention(const LatentAttentionArgs& args) = 0;
  virtual void grouped_attention(const GroupedAttentionArgs& args) = 0;
  virtual void add_bias(const BiasArgs& args) = 0;
  virtual void mix(const MixArgs& args) = 0;
  virtual void prepare_heads(const HeadsArgs& args) = 0;
  virtual void pool(const PoolArgs& args) = 0;
  virtual void select_keys(const SelectArgs& args) = 0;
  virtual void compressed_attention(const CompressedAttentionArgs& args) = 0;
  virtual void speculate(const SpeculateArgs& args) = 0;
  virtual void sample(const SampleArgs& args) = 0;
  virtual void exchange(const ExchangeOp& op) = 0;
  virtual void tally(const TallyArgs& args) = 0;
  virtual void digest(const DigestArgs& args) = 0;
  // Writes the device's clock, in nanoseconds from any origin, once the work before it has ended.
  virtual void stamp(int64_t* nanoseconds) = 0;

  // Host memory must stay as it is until the stream has passed the copy. Copies overlap with the host only
  // when that memory comes from Backend::allocate_host.
  virtual void upload(void* device, const void* host, size_t bytes) = 0;
  virtual void download(void* host, const void* device, size_t bytes) = 0;
  // Within device memory, which may be that of a back end opened together with this one. It may write
  // weights.
  virtual void copy(void* to, const void* from, size_t bytes) = 0;
  virtual void fill(void* device, std::byte value, size_t bytes) = 0;

  virtual std::unique_ptr<Event> record() = 0;
  void synchronize() { record()->wait(); }

  // Records the operations that `enqueue` puts on this stream without running them. Both need
  // DeviceTraits::graphs.
  virtual std::unique_ptr<Graph> capture(const std::function<void()>& enqueue) = 0;
  virtual void replay(const Graph& graph) = 0;
};

}  // namespace baleen
